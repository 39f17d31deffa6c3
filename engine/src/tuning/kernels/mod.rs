//! The CPU kernels that only tuning needs. Matrices are rows of f32, end to end.
//!
//! They keep the backend's promise: each sum has one order, so a result has the same bits on any number of threads.

pub mod attention;
pub mod product;
pub mod rows;

use parking_lot::Mutex;

use crate::backend::Backend;
use crate::backend::cpu::Cpu;
use crate::backend::cpu::simd::{Kernel, Vector};

pub type Linear = <Cpu as Backend>::Linear;

/// Enough rows to be worth handing to another thread, and a whole number of every product's tiles.
pub const TASK_ROWS: usize = 12;

/// Work for one thread, written once for every instruction set. The rules of [`Kernel`] apply.
pub trait Vectorised: Send {
    fn compute<V: Vector>(self);
}

/// The threads that a run computes on.
pub struct Cores {
    pub cpu: Cpu,
    staged: Mutex<<Cpu as Backend>::Matrix>,
}

impl Cores {
    pub fn new(cpu: Cpu) -> Self {
        Self { cpu, staged: Mutex::default() }
    }

    /// Shares the items out among the threads, each with its index. `work` may only [`compute`](Self::compute).
    pub fn for_each<T: Send>(&self, items: impl IntoIterator<Item = T>, work: impl Fn(usize, T) + Sync) {
        let items: Vec<_> = items.into_iter().map(|item| Mutex::new(Some(item))).collect();
        self.cpu.run(items.len(), &Tasks(&|index| work(index, take(&items[index]))));
    }

    /// Shares out rows of `width` a few at a time, each few with the index of its first.
    pub fn for_rows(&self, rows: &mut [f32], width: usize, work: impl Fn(usize, &mut [f32]) + Sync) {
        self.for_each(rows.chunks_mut(TASK_ROWS * width), |task, rows| work(task * TASK_ROWS, rows));
    }

    /// On the calling thread.
    pub fn compute(&self, work: impl Vectorised) {
        self.cpu.run(1, &Once(Mutex::new(Some(work))));
    }

    /// `output += input × weightsᵀ + bias`, by the kernel that serves.
    pub fn add_product(&self, input: &[f32], layer: &Linear, output: &mut [f32]) {
        self.cpu.add_product(input, layer, output, &mut self.staged.lock());
    }
}

pub fn add(sum: &mut [f32], addend: &[f32]) {
    sum.iter_mut().zip(addend).for_each(|(sum, addend)| *sum += addend);
}

fn take<T>(slot: &Mutex<Option<T>>) -> T {
    slot.lock().take().expect("a task runs once")
}

struct Tasks<'a>(&'a (dyn Fn(usize) + Sync));

impl Kernel for Tasks<'_> {
    unsafe fn run<V: Vector>(&self, task: usize) {
        (self.0)(task);
    }
}

struct Once<T>(Mutex<Option<T>>);

impl<T: Vectorised> Kernel for Once<T> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self, _task: usize) {
        take(&self.0).compute::<V>();
    }
}
