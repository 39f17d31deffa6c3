//! A result that a device may still be working on.

use crate::device_error::DeviceError;

#[must_use]
pub enum Later<T> {
    Ready(T),
    /// Calling it blocks until the device has caught up.
    Queued(Box<dyn FnOnce() -> Result<T, DeviceError> + Send>),
}

impl<T: 'static> Later<T> {
    pub fn is_ready(&self) -> bool {
        matches!(self, Self::Ready(_))
    }

    pub fn wait(self) -> Result<T, DeviceError> {
        match self {
            Self::Ready(value) => Ok(value),
            Self::Queued(wait) => wait(),
        }
    }

    /// Waits for the value, and keeps it.
    pub fn settle(&mut self) -> Result<&T, DeviceError>
    where
        T: Default,
    {
        *self = Self::Ready(std::mem::replace(self, Self::Ready(T::default())).wait()?);
        let Self::Ready(value) = self else { unreachable!("it has just been made ready") };
        Ok(value)
    }

    /// Ready if they all are.
    pub fn join(all: Vec<Self>) -> Later<Vec<T>>
    where
        T: Send,
    {
        let is_ready = all.iter().all(Self::is_ready);
        let wait = move || all.into_iter().map(Self::wait).collect::<Result<Vec<T>, _>>();
        if is_ready {
            Later::Ready(wait().expect("what is ready has not failed"))
        } else {
            Later::Queued(Box::new(wait))
        }
    }

    pub fn map<U>(self, convert: impl FnOnce(T) -> U + Send + 'static) -> Later<U> {
        match self {
            Self::Ready(value) => Later::Ready(convert(value)),
            Self::Queued(wait) => Later::Queued(Box::new(|| wait().map(convert))),
        }
    }
}
