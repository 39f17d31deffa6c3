//! Fills one step, in order of rank, and takes from the lowest ranks what the higher ones lack.

use super::{Chunk, Scheduler, SequenceId};

impl Scheduler {
    pub(super) fn plan_among(&mut self, eligible: impl Fn(SequenceId) -> bool) -> Vec<Chunk> {
        let mut order: Vec<usize> = (0..self.sequences.len()).collect();
        order.sort_by_key(|&index| self.sequences[index].rank());

        let mut step = Vec::new();
        let mut budget = self.limits.step_tokens;
        // The priority of the first prompt in the step, and how many more answers of lower ones may go on beside it.
        let (mut prompting, mut riders) = (None, 0);
        // No sequence starts ahead of one that waits.
        let mut line_is_held = false;
        self.short_of_pages = false;
        for (place, &index) in order.iter().enumerate() {
            if budget == 0 {
                break;
            }
            let (sequence, behind) = (&self.sequences[index], &order[place + 1..]);
            let (id, priority, admitted) = (sequence.id, sequence.priority, !sequence.is_running());
            let is_rider = prompting.is_some_and(|urgent| priority < urgent);
            if !eligible(id) || sequence.is_computed() || is_rider && (riders == 0 || sequence.is_prefilling()) {
                line_is_held |= admitted;
                continue;
            }
            if !(if admitted { !line_is_held && self.admit(index, behind) } else { self.make_room(index, behind) }) {
                (self.short_of_pages, line_is_held) = (true, true);
                continue;
            }
            let sequence = &mut self.sequences[index];
            let tokens = sequence.computed..sequence.tokens.len().min(sequence.computed + budget);
            if is_rider {
                riders -= 1;
            } else if sequence.is_prefilling() {
                // So lower priorities at most double the step that an urgent prompt waits for.
                (prompting, riders) = (Some(priority), riders + tokens.len());
            }
            // Publishing ahead of the forward pass lets sequences admitted later in this step share the pages.
            sequence.publish(tokens.end, &mut self.pool);
            budget -= tokens.len();
            step.push(Chunk { id, samples: tokens.end == sequence.tokens.len(), tokens, admitted });
        }
        step
    }

    /// Starts the sequence at `index` if there is room, or if those `behind` it can make enough. A page is kept spare
    /// for each running sequence, or the newcomer would be preempted as soon as they grow.
    fn admit(&mut self, index: usize, behind: &[usize]) -> bool {
        loop {
            if self.running < self.limits.running && self.sequences[index].admit(&mut self.pool, self.running) {
                self.running += 1;
                return true;
            }
            let pages = behind.iter().map(|&other| self.sequences[other].pages.len()).filter(|&pages| pages > 0);
            let gain: usize = pages.map(|pages| pages + 1).sum();
            if gain == 0 || self.sequences[index].pages_wanted(&self.pool) + self.running > self.pool.available() + gain
            {
                return false;
            }
            self.preempt_last(behind);
        }
    }

    /// Finds pages for the running sequence at `index`, preempting those `behind` it and at last itself.
    fn make_room(&mut self, index: usize, behind: &[usize]) -> bool {
        while !self.sequences[index].grow(&mut self.pool) {
            if !self.preempt_last(behind) {
                self.preempt_last(&[index]);
                return false;
            }
        }
        true
    }

    /// False if none of them runs.
    fn preempt_last(&mut self, among: &[usize]) -> bool {
        let Some(&index) = among.iter().rfind(|&&index| self.sequences[index].is_running()) else { return false };
        self.suspend(index);
        self.preemptions += 1;
        true
    }
}
