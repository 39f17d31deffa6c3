//! `x + down(swiglu(gate_up(norm(x))))`, as one node of the graph.

use std::sync::Arc;

use super::projection::Projection;
use crate::tuning::autograd::{Gradients, Layer};
use crate::tuning::kernels::Cores;
use crate::tuning::kernels::rows::{Norm, SwiGlu, SwiGluBackward};

pub struct FeedForward {
    pub cores: Arc<Cores>,
    pub norm: Norm,
    pub gate_up: Projection,
    pub down: Projection,
}

pub struct Saved {
    gate_up: Vec<f32>,
    summaries: [Vec<f32>; 2],
}

impl FeedForward {
    fn activate(&self, gate_up: &[f32]) -> Vec<f32> {
        let (width, mut inner) = (self.gate_up.outputs / 2, vec![0.0; gate_up.len() / 2]);
        self.cores.for_rows(&mut inner, width, |first, outputs| {
            self.cores.compute(SwiGlu { width, inputs: &gate_up[first * 2 * width..], outputs });
        });
        inner
    }
}

impl Layer for Arc<FeedForward> {
    type Saved = Saved;

    fn forward(&self, input: &[f32], weights: &[f32]) -> (Vec<f32>, Saved) {
        let (cores, (first, second)) = (&*self.cores, weights.split_at(self.gate_up.weights()));
        let mut gate_up = vec![0.0; input.len() / self.down.outputs * self.gate_up.outputs];
        let mut output = input.to_vec();
        let summaries = [
            self.gate_up.forward(cores, &self.norm.apply(cores, input), first, &mut gate_up),
            self.down.forward(cores, &self.activate(&gate_up), second, &mut output),
        ];
        (output, Saved { gate_up, summaries })
    }

    fn backward(&self, input: &[f32], weights: &[f32], saved: Saved, gradient: &[f32]) -> Gradients {
        let (cores, Saved { mut gate_up, summaries }) = (&*self.cores, saved);
        let mut of_weights = vec![0.0; weights.len()];
        let (first, second) = weights.split_at(self.gate_up.weights());
        let (of_first, of_second) = of_weights.split_at_mut(first.len());

        let of_inner =
            self.down.backward(cores, (&self.activate(&gate_up), second, &summaries[1]), gradient, of_second);
        let width = self.gate_up.outputs / 2;
        cores.for_rows(&mut gate_up, 2 * width, |first, rows| {
            cores.compute(SwiGluBackward { width, gradients: &of_inner[first * width..], rows });
        });
        let normed = self.norm.apply(cores, input);
        let mut of_input = self.gate_up.backward(cores, (&normed, first, &summaries[0]), &gate_up, of_first);
        self.norm.backward(cores, input, &mut of_input, Some(gradient));
        Gradients { input: of_input, weights: of_weights }
    }
}
