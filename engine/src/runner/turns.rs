//! Which of the models on one thread runs the next step. One's step can be many times another's, so turns go by time.

use std::cmp::Reverse;
use std::time::Duration;

use crate::precedence::OVERTAKES_MAX;

#[derive(Default)]
pub struct Account {
    /// The time that its steps have been charged.
    served: Duration,
    /// That of its most urgent request. `None` while it is idle.
    priority: Option<i32>,
    has_risen: bool,
    outranks: bool,
}

impl Account {
    pub fn priority(&self) -> Option<i32> {
        self.priority
    }

    pub fn note(&mut self, priority: Option<i32>) {
        self.has_risen = priority > self.priority;
        self.priority = priority;
    }

    /// While it outranks the others its time is cheap, so it gets most of the thread and leaves them the rest.
    pub fn charge(&mut self, step: Duration) {
        self.served += if self.outranks { step / OVERTAKES_MAX } else { step };
    }
}

/// Picks the busy model that has been served least. `pace` is how much the last one picked had been served. No model
/// counts as behind that, so one that was idle or has just been loaded has no time saved up to spend.
pub fn next_turn(accounts: &mut [&mut Account], pace: &mut Duration) -> Option<usize> {
    let priorities = || accounts.iter().filter_map(|account| account.priority);
    let (lowest, highest) = (priorities().min()?, priorities().max()?);
    for account in accounts.iter_mut() {
        account.outranks = account.priority == Some(highest) && highest > lowest;
        let goes_next = account.outranks && account.has_risen;
        account.served = if goes_next { *pace } else { account.served.max(*pace) };
    }
    let busy = accounts.iter().enumerate().filter(|(_, account)| account.priority.is_some());
    let (index, account) = busy.min_by_key(|(_, account)| (account.served, Reverse(account.priority)))?;
    *pace = account.served;
    Some(index)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Thread {
        accounts: [Account; 2],
        pace: Duration,
    }

    impl Thread {
        /// The first model's steps take 15 seconds, and the second's 45.
        fn turns(&mut self, priorities: [Option<i32>; 2], count: usize) -> Vec<usize> {
            let turn = |_| {
                self.accounts.iter_mut().zip(priorities).for_each(|(account, priority)| account.note(priority));
                let index = next_turn(&mut self.accounts.each_mut(), &mut self.pace).unwrap();
                self.accounts[index].charge(Duration::from_secs([15, 45][index]));
                index
            };
            (0..count).map(turn).collect()
        }
    }

    #[test]
    fn turns_go_by_time_and_a_newcomer_has_none_saved_up() {
        let mut thread = Thread::default();
        assert_eq!(thread.turns([Some(0), None], 100), [0; 100]);
        assert_eq!(thread.turns([Some(0), Some(0)], 8), [1, 0, 0, 0, 1, 0, 0, 0]);
    }

    #[test]
    fn a_model_with_an_urgent_request_goes_next_and_leaves_the_other_a_sixteenth() {
        let mut thread = Thread::default();
        assert_eq!(thread.turns([Some(0), Some(0)], 2), [0, 1]);
        let turns = thread.turns([Some(0), Some(1)], 600);
        assert_eq!((turns[0], turns.iter().filter(|&&index| index == 0).count()), (1, 99));
    }
}
