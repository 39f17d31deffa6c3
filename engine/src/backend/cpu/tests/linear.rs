use std::f64::consts::PI;

use super::*;

const ACTIVATIONS: [Activation; 5] =
    [Activation::Identity, Activation::Gelu, Activation::Relu, Activation::Tanh, Activation::SwiGlu];

/// Each instruction set in each format that it can run. Where it lacks `vdpbf16ps`, a model of that stands in.
fn every_way_to_multiply() -> impl Iterator<Item = Cpu> {
    let in_bf16 =
        |cpu: Cpu| [Format::WidenedBf16, Format::Bf16].map(|sixteen_bits| Cpu { sixteen_bits, ..cpu.clone() });
    every_cpu().flat_map(in_bf16).chain(every_fixed_point_cpu())
}

fn every_fixed_point_cpu() -> impl Iterator<Item = Cpu> {
    every_cpu().filter(|cpu| cpu.sixteen_bits == Format::Fixed)
}

fn layer(outputs: usize, inputs: usize, activation: Activation) -> LinearWeights {
    let rows = if activation == Activation::SwiGlu { 2 * outputs } else { outputs };
    let scaled = |row: &Vec<f32>| row.iter().map(|weight| weight * 3.0 / (inputs as f32).sqrt()).collect();
    weights(random(1, rows, inputs).iter().map(scaled).collect(), random(2, 1, rows).pop(), activation)
}

/// The normal distribution function, by its series.
fn phi(x: f64) -> f64 {
    let x = x.clamp(-8.0, 8.0);
    let terms = (1..300).scan(x, |term, n| Some(std::mem::replace(term, *term * x * x / f64::from(2 * n + 1))));
    0.5 + terms.sum::<f64>() * (-x * x / 2.0).exp() / (2.0 * PI).sqrt()
}

fn expected(cpu: &Cpu, input: &Rows, layer: &LinearWeights, precision: Precision) -> Vec<Vec<f64>> {
    let precision = weight_precision(cpu, precision);
    let input_precision = if cpu.sixteen_bits.pairs_inputs() { precision } else { Precision::F32 };
    let rows: Rows = layer.weights.to_vec2().unwrap();
    let row = |input: &Vec<f32>| {
        let product = |(&x, &weight)| rounded(x, input_precision) * rounded(weight, precision);
        let dots = rows.iter().map(|weights| input.iter().zip(weights).map(product).sum::<f64>());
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
    read(&output)
}

fn apply_onto(cpu: &Cpu, input: &[Vec<f32>], layer: &Linear, residual: &[Vec<f32>]) -> Rows {
    let mut residual = matrix(residual);
    super::super::linear::multiply(cpu, &matrix(input), layer, Existing::AddTo, residual.share());
    read(&residual)
}

#[test]
fn layers_of_odd_sizes_match_plain_arithmetic_under_every_activation() {
    for cpu in every_way_to_multiply() {
        for (rows, outputs, inputs) in [(1, 1, 1), (5, 33, 7), (13, 17, 64), (29, 70, 131)] {
            for (activation, precision) in ACTIVATIONS.into_iter().flat_map(|a| PRECISIONS.map(|p| (a, p))) {
                let (input, layer) = (random(3, rows, inputs), layer(outputs, inputs, activation));
                let found = apply(&cpu, &input, &cpu.new_linear(&layer, precision).unwrap());
                let case = format!("{} {precision} {activation:?} {rows}×{inputs}×{outputs}", cpu.isa());
                assert_close(&found, &expected(&cpu, &input, &layer, precision), tolerance(&cpu, precision), &case);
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
            assert_close(&found, &sums, tolerance(&cpu, precision), &format!("{} {precision}", cpu.isa()));
        }
    }
}

#[test]
fn fixed_point_is_closer_to_exact_arithmetic_than_bf16_even_beside_outliers() {
    for (cpu, inputs, outlier) in every_fixed_point_cpu().flat_map(|cpu| {
        [(576, 1.0), (576, 1e2), (3072, 1.0), (3072, 1e4), (14_336, 1.0)].map(|(inputs, x)| (cpu.clone(), inputs, x))
    }) {
        let (mut input, layer) = (random(3, 8, inputs), layer(64, inputs, Activation::Identity));
        input.iter_mut().for_each(|row| row[7] *= outlier);
        let exact = expected(&cpu, &input, &layer, Precision::F32).concat();
        let [fixed, bf16] = [Format::Fixed, Format::Bf16].map(|sixteen_bits| {
            let cpu = Cpu { sixteen_bits, ..cpu.clone() };
            let found = apply(&cpu, &input, &cpu.new_linear(&layer, Precision::Bf16).unwrap()).concat();
            found.iter().zip(&exact).map(|(&found, exact)| (f64::from(found) - exact).powi(2)).sum::<f64>().sqrt()
        });
        assert!(fixed < bf16, "{inputs} inputs and an outlier of {outlier}: errors of {fixed} and {bf16}");
    }
}

#[test]
fn the_largest_sums_that_fixed_point_can_meet_do_not_overflow() {
    // A sum is largest when the input is the weights again: spread evenly, or all in one number.
    let spike = [vec![1.0], vec![0.0; 4095]].concat();
    for (cpu, weights) in every_fixed_point_cpu().flat_map(|cpu| [(cpu.clone(), vec![1.0; 4096]), (cpu, spike.clone())])
    {
        let factors = [1.0, -1.0, 1e12, 1e-12, 1e-25, 0.0];
        let input = factors.map(|factor| weights.iter().map(|weight| weight * factor).collect());
        let sums = factors.map(|factor| vec![f64::from(factor * weights.iter().sum::<f32>())]);
        let layer = super::weights(vec![weights], None, Activation::Identity);
        assert_close(&apply(&cpu, &input, &cpu.new_linear(&layer, Precision::Bf16).unwrap()), &sums, 1e-4, "");
    }
}

#[test]
fn an_input_that_is_not_finite_spoils_its_own_row_and_no_other() {
    let (mut input, layer) = (random(3, 3, 20), layer(5, 20, Activation::Identity));
    (input[0][3], input[2][19]) = (f32::NAN, f32::INFINITY);
    for cpu in every_way_to_multiply() {
        let found = apply(&cpu, &input, &cpu.new_linear(&layer, Precision::Bf16).unwrap());
        let finite = found.iter().map(|row| row.iter().filter(|value| value.is_finite()).count());
        assert_eq!(finite.collect::<Vec<_>>(), [0, 5, 0], "{} {:?}", cpu.isa(), cpu.sixteen_bits);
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
fn activations_are_accurate_to_a_millionth_over_the_whole_range() {
    let input: Rows =
        (-1200..=1200).map(|step| step as f32 / 100.0).chain([-1e4, -90.0, 90.0, 1e4]).map(|x| vec![x]).collect();
    for cpu in every_cpu() {
        for activation in ACTIVATIONS {
            let (rows, bias) = match activation {
                Activation::SwiGlu => (vec![vec![1.0], vec![0.0]], vec![0.0, 1.0]),
                _ => (vec![vec![1.0]], vec![0.0]),
            };
            let layer = weights(rows, Some(bias), activation);
            let found = apply(&cpu, &input, &cpu.new_linear(&layer, Precision::F32).unwrap());
            let case = format!("{} {activation:?}", cpu.isa());
            assert_close(&found, &expected(&cpu, &input, &layer, Precision::F32), 1e-6, &case);
        }
    }
}
