use super::*;
use crate::backend::cpu::rows::RmsNormHeads;
use crate::types::TokenId;

fn batch_of(cpu: &Cpu, sequences: &[&[TokenId]]) -> Batch {
    let mut batch = Batch::default();
    cpu.lay_out(&sequences.iter().map(|tokens| Span::whole(tokens, &[])).collect::<Vec<_>>(), &mut batch);
    batch
}

/// `(x - centre) / √(mean((x - centre)²) + ε) × scale + shift`, where the centre is the mean or zero.
fn normalized(input: &Rows, centred: bool, scale: &[f32], shift: &[f32]) -> Vec<Vec<f64>> {
    let row = |row: &Vec<f32>| {
        let mean = |term: &dyn Fn(f64) -> f64| row.iter().map(|&x| term(x.into())).sum::<f64>() / row.len() as f64;
        let centre = if centred { mean(&|x| x) } else { 0.0 };
        let deviation = (mean(&|x| (x - centre).powi(2)) + 0.125).sqrt();
        let at = |i: usize| (f64::from(row[i]) - centre) / deviation * f64::from(scale[i]) + f64::from(shift[i]);
        (0..row.len()).map(at).collect()
    };
    input.iter().map(row).collect()
}

#[test]
fn norms_match_plain_arithmetic_at_any_width() {
    for cpu in every_cpu() {
        for width in [1, 15, 16, 50, 576] {
            let (input, parameters) = (random(1, 19, width), random(2, 2, width));
            let (scale, shift, case) = (&parameters[0], &parameters[1], format!("{} {width}", cpu.isa()));
            let (rows, mut output) = (matrix(&input), Matrix::default());
            let norm = Norm { scale: scale.clone(), shift: None, epsilon: 0.125 };
            cpu.norm(&rows, &norm, &mut output);
            assert_close(&read(&output), &normalized(&input, false, scale, &vec![0.0; width]), 1e-6, &case);
            cpu.norm(&rows, &Norm { shift: Some(shift.clone()), ..norm }, &mut output);
            assert_close(&read(&output), &normalized(&input, true, scale, shift), 1e-6, &case);
        }
    }
}

#[test]
fn each_head_is_normalised_alone_and_the_columns_after_them_stay() {
    let (input, scale) = (random(1, 11, 4 * 18), random(2, 1, 3 * 18).concat());
    let head = |index: usize| -> Rows { input.iter().map(|row| row[index * 18..][..18].to_vec()).collect() };
    let heads: Vec<_> = (0..3).map(|index| normalized(&head(index), false, &scale[index * 18..], &[0.0; 18])).collect();
    let row = |row: usize| {
        heads.iter().flat_map(|head| head[row].clone()).chain(input[row][3 * 18..].iter().map(|&x| x.into())).collect()
    };
    for cpu in every_cpu() {
        let mut rows = matrix(&input);
        cpu.for_each_row(&mut rows, &RmsNormHeads { head_size: 18, scale: &scale, epsilon: 0.125 });
        assert_close(&read(&rows), &(0..11).map(row).collect::<Vec<_>>(), 1e-6, &cpu.isa().to_string());
    }
}

#[test]
fn an_embedding_is_its_token_plus_its_position_in_the_sequence() {
    let (words, places) = (random(1, 70, 9), random(2, 3, 9));
    for cpu in every_cpu() {
        for precision in PRECISIONS {
            let kept = |weight| rounded(weight, weight_precision(&cpu, precision));
            let table =
                |rows: &Rows| cpu.new_linear(&weights(rows.clone(), None, Activation::Identity), precision).unwrap();
            let batch = batch_of(&cpu, &[&[69, 0, 33].map(TokenId), &[TokenId(17)]]);
            let mut output = Matrix::default();
            cpu.embed(&batch, &table(&words), Some(&table(&places)), &mut output);
            let expected = [(69, 0), (0, 1), (33, 2), (17, 0)].map(|(word, place): (usize, usize)| {
                (0..9).map(|i| kept(words[word][i]) + kept(places[place][i])).collect()
            });
            assert_close(&read(&output), &expected, tolerance(&cpu, precision), &format!("{} {precision}", cpu.isa()));
        }
    }
}

#[test]
fn pooling_keeps_sequences_apart() {
    let input = matrix(&[vec![1.0, -2.0], vec![3.0, -4.0], vec![-7.0, 8.0]]);
    for cpu in every_cpu() {
        let (batch, mut output) = (batch_of(&cpu, &[&[TokenId(0); 2], &[TokenId(0)]]), Matrix::default());
        for (pooling, first) in [
            (Pooling::First, [1.0, -2.0]),
            (Pooling::Last, [3.0, -4.0]),
            (Pooling::Mean, [2.0, -3.0]),
            (Pooling::Max, [3.0, -2.0]),
        ] {
            cpu.pool(&batch, &input, pooling, &mut output);
            assert_eq!(read(&output), [first, [-7.0, 8.0]]);
        }
    }
}
