use std::f64::consts::PI;

use super::*;
use crate::backend::Activation;

const ACTIVATIONS: [Activation; 5] =
    [Activation::Identity, Activation::Gelu, Activation::Relu, Activation::Tanh, Activation::SwiGlu];

/// Adds, for each instruction set without `vdpbf16ps`, a CPU that takes that path through a model of the instruction.
fn every_way_to_multiply() -> impl Iterator<Item = Cpu> {
    let modelled = every_cpu().filter(|cpu| cpu.rounded_inputs.is_none());
    every_cpu().chain(modelled.map(|cpu| Cpu { rounded_inputs: Some(Arc::default()), ..cpu }))
}

fn layer(outputs: usize, inputs: usize, activation: Activation) -> LinearWeights {
    let rows = if activation == Activation::SwiGlu { 2 * outputs } else { outputs };
    let weights = random(1, rows, inputs).concat().iter().map(|weight| weight * 3.0 / (inputs as f32).sqrt()).collect();
    LinearWeights { weights, inputs, bias: random(2, 1, rows).pop(), activation }
}

/// The normal distribution function, by its series.
fn phi(x: f64) -> f64 {
    let x = x.clamp(-8.0, 8.0);
    let terms = (1..300).scan(x, |term, n| Some(std::mem::replace(term, *term * x * x / f64::from(2 * n + 1))));
    0.5 + terms.sum::<f64>() * (-x * x / 2.0).exp() / (2.0 * PI).sqrt()
}

fn expected(cpu: &Cpu, input: &Rows, layer: &LinearWeights, precision: Precision) -> Vec<Vec<f64>> {
    let input_precision = if cpu.rounded_inputs.is_some() { precision } else { Precision::F32 };
    let row = |input: &Vec<f32>| {
        let product = |(&x, &weight)| rounded(x, input_precision) * rounded(weight, precision);
        let dots =
            layer.weights.chunks(layer.inputs).map(|weights| input.iter().zip(weights).map(product).sum::<f64>());
        let sums: Vec<_> = dots.zip(layer.bias.iter().flatten()).map(|(dot, &bias)| dot + f64::from(bias)).collect();
        let (gates, ups) = sums.split_at(sums.len() / 2);
        match layer.activation {
            Activation::Identity => sums,
            Activation::Gelu => sums.iter().map(|&x| x * phi(x)).collect(),
            Activation::Relu => sums.iter().map(|x| x.max(0.0)).collect(),
            Activation::Tanh => sums.iter().map(|x| x.tanh()).collect(),
            Activation::SwiGlu => gates.iter().zip(ups).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up).collect(),
        }
    };
    input.iter().map(row).collect()
}

fn apply(cpu: &Cpu, input: &[Vec<f32>], layer: &Linear) -> Rows {
    let mut output = Matrix::default();
    cpu.linear(&matrix(input), layer, &mut output);
    cpu.to_host(&output)
}

fn apply_onto(cpu: &Cpu, input: &[Vec<f32>], layer: &Linear, residual: &[Vec<f32>]) -> Rows {
    let mut residual = matrix(residual);
    cpu.add_linear(&matrix(input), layer, &mut residual);
    cpu.to_host(&residual)
}

#[test]
fn layers_of_odd_sizes_match_plain_arithmetic_under_every_activation() {
    for cpu in every_way_to_multiply() {
        for (rows, outputs, inputs) in [(1, 1, 1), (5, 33, 7), (13, 17, 64), (29, 70, 131)] {
            for (activation, precision) in ACTIVATIONS.into_iter().flat_map(|a| PRECISIONS.map(|p| (a, p))) {
                let (input, layer) = (random(3, rows, inputs), layer(outputs, inputs, activation));
                let found = apply(&cpu, &input, &cpu.new_linear(&layer, precision).unwrap());
                let case = format!("{} {precision} {activation:?} {rows}×{inputs}×{outputs}", cpu.isa());
                assert_close(&found, &expected(&cpu, &input, &layer, precision), 1e-5, &case);
            }
        }
    }
}

#[test]
fn a_deep_layer_adds_to_the_residual_and_counts_its_bias_once() {
    let (input, layer, residual) = (random(3, 150, 1601), layer(35, 1601, Activation::Identity), random(4, 150, 35));
    for cpu in every_way_to_multiply() {
        for precision in PRECISIONS {
            let mut sums = expected(&cpu, &input, &layer, precision);
            sums.iter_mut().flatten().zip(residual.concat()).for_each(|(sum, old)| *sum += f64::from(old));
            let found = apply_onto(&cpu, &input, &cpu.new_linear(&layer, precision).unwrap(), &residual);
            assert_close(&found, &sums, 2e-5, &format!("{} {precision}", cpu.isa()));
        }
    }
}

#[test]
fn a_row_has_the_same_bits_in_a_batch_of_any_size() {
    let (input, layer, residual) = (random(3, 300, 801), layer(40, 801, Activation::Identity), random(4, 300, 40));
    for cpu in every_way_to_multiply() {
        for precision in PRECISIONS {
            let layer = cpu.new_linear(&layer, precision).unwrap();
            let (replaced, added) = (apply(&cpu, &input, &layer), apply_onto(&cpu, &input, &layer, &residual));
            for rows in (1..=26).map(|count| 7 * count..8 * count) {
                let (input, residual) = (&input[rows.clone()], &residual[rows.clone()]);
                assert_eq!(bits(&apply(&cpu, input, &layer)), bits(&replaced[rows.clone()]));
                assert_eq!(bits(&apply_onto(&cpu, input, &layer, residual)), bits(&added[rows]));
            }
        }
    }
}

#[test]
fn rows_sent_to_the_host_lie_end_to_end() {
    let (input, layer) = (random(3, 14, 20), layer(37, 20, Activation::Identity));
    for cpu in every_cpu() {
        let (layer, mut output) = (cpu.new_linear(&layer, Precision::Bf16).unwrap(), vec![f32::NAN; 14 * 37]);
        cpu.linear_to_host(&matrix(&input), &layer, &mut output);
        assert_eq!(output, apply(&cpu, &input, &layer).concat());
    }
}

#[test]
fn activations_are_accurate_to_a_millionth_over_the_whole_range() {
    let input: Rows =
        (-1200..=1200).map(|step| step as f32 / 100.0).chain([-1e4, -90.0, 90.0, 1e4]).map(|x| vec![x]).collect();
    for cpu in every_cpu() {
        for activation in ACTIVATIONS {
            let (weights, bias) = match activation {
                Activation::SwiGlu => (vec![1.0, 0.0], vec![0.0, 1.0]),
                _ => (vec![1.0], vec![0.0]),
            };
            let layer = LinearWeights { weights, inputs: 1, bias: Some(bias), activation };
            let found = apply(&cpu, &input, &cpu.new_linear(&layer, Precision::F32).unwrap());
            let case = format!("{} {activation:?}", cpu.isa());
            assert_close(&found, &expected(&cpu, &input, &layer, Precision::F32), 1e-6, &case);
        }
    }
}
