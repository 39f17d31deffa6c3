//! Where models run, as a user writes it.

use std::str::FromStr;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum DeviceChoice {
    /// The first GPU that can be used, or else the CPU.
    #[default]
    Auto,
    Cpu,
    /// Different GPUs, at least one, by the numbers that CUDA gives them.
    Cuda(Vec<u16>),
}

impl FromStr for DeviceChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "auto" => return Ok(Self::Auto),
            "cpu" => return Ok(Self::Cpu),
            "cuda" => return Ok(Self::Cuda(vec![0])),
            _ => {}
        }
        let mut ordinals = Vec::new();
        for name in text.split(',').map(str::trim) {
            let Some(ordinal) = name.strip_prefix("cuda:").and_then(|number| number.parse().ok()) else {
                return Err(format!("{text:?} is not \"auto\", \"cpu\", or GPUs like \"cuda:0\" or \"cuda:0,cuda:1\""));
            };
            if ordinals.contains(&ordinal) {
                return Err(format!("{text:?} names cuda:{ordinal} twice"));
            }
            ordinals.push(ordinal);
        }
        Ok(Self::Cuda(ordinals))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_are_read_in_the_order_given() {
        assert_eq!("auto".parse(), Ok(DeviceChoice::Auto));
        assert_eq!("cpu".parse(), Ok(DeviceChoice::Cpu));
        assert_eq!("cuda".parse(), Ok(DeviceChoice::Cuda(vec![0])));
        assert_eq!("cuda:3, cuda:0".parse(), Ok(DeviceChoice::Cuda(vec![3, 0])));
    }

    #[test]
    fn anything_else_is_refused_with_what_would_do() {
        for text in ["", "gpu", "cuda:", "cuda:-1", "cuda:0,", "cuda:0,1", "cpu,cuda:0", "cuda:99999999999"] {
            assert!(text.parse::<DeviceChoice>().unwrap_err().ends_with("\"cuda:0,cuda:1\""), "{text}");
        }
        assert_eq!("cuda:1,cuda:01".parse::<DeviceChoice>().unwrap_err(), "\"cuda:1,cuda:01\" names cuda:1 twice");
    }
}
