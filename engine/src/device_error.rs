//! A device has failed. That is no request's fault, and nothing more will run on it.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{device} failed: {cause}")]
pub struct DeviceError {
    pub device: String,
    pub cause: String,
}
