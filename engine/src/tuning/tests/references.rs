//! Against PyTorch, PEFT and TRL.

use super::*;
use crate::adapter::{ADAPTER_FILES, CLASSIFIER, Dense};
use crate::backend::cpu::Isa;
use crate::backend::{CacheBudget, Span};
use crate::models::Network;
use crate::types::PageId;

const DECODERS: [&str; 4] = ["llama-sft", "qwen2-sft", "qwen3-sft", "llama3-dpo"];

fn numbers(tensor: &Tensor) -> Vec<f32> {
    tensor.flatten_all().unwrap().to_vec1().unwrap()
}

/// By the names that the recordings use.
fn matrices(adapter: &Adapter) -> Vec<(String, Vec<f32>)> {
    let pairs = adapter.loras.iter().flat_map(|(module, lora)| [(module, "A", &lora.a), (module, "B", &lora.b)]);
    pairs.map(|(module, side, matrix)| (format!("{module}.lora_{side}"), numbers(matrix))).collect()
}

fn check_matrices(case: &Case, kind: &str, adapter: &Adapter, tolerance: f32) {
    assert_eq!(2 * matrices(adapter).len(), case.recorded.len());
    for (name, found) in matrices(adapter) {
        let name = format!("{kind}.{name}");
        assert_near(&found, &numbers(&case.recorded[&name]), tolerance, &format!("{name} of {:?}", case.folder));
    }
}

#[test]
fn sft_and_dpo_have_the_losses_and_gradients_of_trl_on_every_instruction_set() {
    for (case, isa) in
        DECODERS.map(Case::read).iter().flat_map(|it| Isa::available().into_iter().map(move |isa| (it, isa)))
    {
        for (precision, tolerance) in [(Precision::F32, 1e-4), (Precision::Bf16, 0.1)] {
            let tuner = case.tuner(Cpu::with_isa(1, isa).unwrap(), precision);
            let (loss, gradient) = differentiate(&*tuner.objective);
            assert_near(&[loss], &case.losses[..1], tolerance / 10.0, "the loss");
            check_matrices(case, "gradient", &tuner.objective.adapter(&gradient).unwrap(), tolerance);
        }
    }
}

#[test]
fn three_steps_end_where_pytorch_does_with_adamw_and_clipping() {
    for case in DECODERS.map(Case::read) {
        let mut tuner = case.tuner(Cpu::new(2).unwrap(), Precision::F32);
        assert_near(&finish(&mut tuner), &case.losses, 1e-4, "the losses");
        check_matrices(&case, "trained", &Adapter::read(saved(&tuner).path()).unwrap(), 1e-3);
    }
}

#[test]
fn a_head_has_the_loss_and_gradient_of_pytorch_for_labels_and_for_scores() {
    for case in ["bert-labels", "bert-scores"].map(Case::read) {
        let objective = case.tuner(Cpu::new(1).unwrap(), Precision::F32).objective;
        let (loss, gradient) = differentiate(&*objective);
        assert_near(&[loss], &case.losses, 1e-5, "the loss");

        // PyTorch's is of the plain layer. Each of our weights moves that along a line, which has its slope.
        let recorded = ["gradient.weight", "gradient.bias"].map(|name| numbers(&case.recorded[name])).concat();
        let height = |index: usize, weight: f32| {
            let mut weights = vec![0.0; gradient.len()];
            weights[index] = weight;
            let Dense { weight, bias } = &objective.adapter(&weights).unwrap().replaced[CLASSIFIER];
            [numbers(weight), numbers(bias)].concat().iter().zip(&recorded).map(|(it, slope)| it * slope).sum::<f32>()
        };
        let expected: Vec<_> =
            (0..gradient.len()).map(|index| (height(index, 8.0) - height(index, -8.0)) / 16.0).collect();
        assert_near(&gradient, &expected, 1e-3, "the gradient");
    }
}

#[test]
fn what_a_run_saves_has_the_same_logits_in_peft_as_when_it_is_served() {
    for case in ["ours-llama", "ours-bert"].map(Case::read) {
        let (cpu, adapter) = (Cpu::new(1).unwrap(), Adapter::read(&case.folder).unwrap());
        let network = models::load(&cpu, &case.base, Precision::F32, &CacheBudget::of(1 << 20)).unwrap();
        let (fitted, pages) = (network.fitter()(&adapter).unwrap(), [0, 1, 2, 3].map(PageId));
        let span = |pages| [Span { adapter: Some(&fitted), ..Span::whole(&case.tokens, pages) }];
        let logits = &case.recorded["logits"];
        let (found, expected) = match network {
            Network::Decoder(mut decoder) => {
                decoder.compute(&span(&pages));
                (decoder.logits(), logits.clone())
            }
            Network::Encoder(mut encoder) => {
                let softmax = logits.broadcast_sub(&logits.log_sum_exp(0).unwrap()).unwrap().exp().unwrap();
                (encoder.encode(&span(&[])), softmax)
            }
        };
        assert_near(&found.wait().unwrap()[0], &numbers(&expected), 1e-4, "the output");

        // And a run still saves what PEFT was given.
        let cores = Arc::new(Cores::new(cpu));
        let mut tuner = Tuner::start(cores, &case.base, None, Precision::F32, &case.examples, THREE_STEPS).unwrap();
        finish(&mut tuner);
        let again = saved(&tuner);
        let [now, then] = [again.path(), &case.folder].map(|folder| {
            let [config, weights, labels] = [0, 1, 2].map(|nth| folder.join(ADAPTER_FILES[nth]));
            (
                fs::read_to_string(config).unwrap(),
                fs::read(labels).ok(),
                safetensors::load(weights, &Device::Cpu).unwrap(),
            )
        });
        assert_eq!((&now.0, &now.1, now.2.len()), (&then.0, &then.1, then.2.len()));
        then.2.iter().for_each(|(name, tensor)| assert_near(&numbers(&now.2[name]), &numbers(tensor), 0.05, name));
    }
}
