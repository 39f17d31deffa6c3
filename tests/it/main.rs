//! Tests of the real `fatwood` binary, from outside. They are one test binary so that they link once.

pub mod support;
