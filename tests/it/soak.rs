//! Many clients at once while links, masters and the daemon fail. `scripts/soak` runs it at length.
//!
//! A seed fixes each operation and each fault, but not how they interleave.

mod dice;
mod faults;
mod files;
mod ledger;
mod rest;
mod runs;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use dice::Dice;
use faults::{FAULTS, Fault};
use ledger::Ledger;

use crate::support::TestHost;

const CLIENTS: usize = 16;
/// No operation begins after this long, so that a slow machine fails rather than runs for ever.
const TIME_LIMIT: Duration = Duration::from_secs(45 * 60);

/// Makes one request and judges the reply. It returns a word for how that ended.
type Operation = fn(&mut Turn) -> String;

/// Each with its share.
const OPERATIONS: [(&str, Operation, u64); 13] = [
    ("exec", runs::exec, 30),
    ("exec, not JSON", runs::plain, 5),
    ("exec --tty", runs::on_terminal, 3),
    ("exec --stdin", runs::with_input, 8),
    ("exec --timeout", runs::timed_out, 3),
    ("exec, cancelled", runs::cancelled, 4),
    ("exec --detach", runs::detached, 4),
    ("shell run", runs::in_shell, 10),
    ("read", files::read, 9),
    ("write", files::write, 8),
    ("edit", files::edit, 8),
    ("put", files::put, 4),
    ("get", files::get, 4),
];

/// What one operation has to work with.
struct Turn<'a> {
    host: &'a TestHost,
    ledger: &'a Ledger,
    number: u64,
    dice: Dice,
}

struct Soak {
    host: TestHost,
    ledger: Ledger,
    seed: u64,
    /// How many operations lie between two faults, on average.
    spacing: u64,
    begun: AtomicU64,
    faults: AtomicU64,
    deadline: Instant,
}

impl Soak {
    /// Runs operations up to number `end` among `faults`, and then checks what they left.
    fn round(&self, end: u64, faults: &[Fault]) -> rest::Holdings {
        thread::scope(|scope| {
            for _ in 0..CLIENTS {
                scope.spawn(|| {
                    while let Some(number) = self.next(end) {
                        self.operate(number);
                    }
                });
            }
            self.disturb(end, faults);
        });
        assert!(Instant::now() < self.deadline, "the soak did not end within {TIME_LIMIT:?}");
        let holdings = rest::come_to_rest(&self.host, &self.ledger);
        self.ledger.audit(&self.host);
        eprintln!("after {end} operations: {holdings:?}");
        holdings
    }

    fn next(&self, end: u64) -> Option<u64> {
        let step = |begun| (begun < end && Instant::now() < self.deadline).then_some(begun + 1);
        self.begun.try_update(Ordering::Relaxed, Ordering::Relaxed, step).ok()
    }

    fn operate(&self, number: u64) {
        let mut dice = Dice::new(self.seed, number);
        let shares: Vec<_> = OPERATIONS.iter().flat_map(|row| (0..row.2).map(move |_| row)).collect();
        let (name, operation, _) = dice.pick(&shares);
        let mut turn = Turn { host: &self.host, ledger: &self.ledger, number, dice };
        match catch_unwind(AssertUnwindSafe(|| operation(&mut turn))) {
            Ok(ending) => self.ledger.tally(name, &ending),
            Err(_) => self.ledger.wrong(format!("operation {number} ({name}) failed as shown above")),
        }
    }

    /// Takes the faults in turn, so that even a short soak meets each.
    fn disturb(&self, end: u64, faults: &[Fault]) {
        let begun = || self.begun.load(Ordering::Relaxed);
        loop {
            let count = self.faults.load(Ordering::Relaxed);
            let mut dice = Dice::new(!self.seed, count);
            let due = begun() + self.spacing / 2 + dice.below(self.spacing);
            while begun() < due.min(end) && Instant::now() < self.deadline {
                thread::sleep(Duration::from_millis(5));
            }
            if due >= end || Instant::now() >= self.deadline {
                return;
            }
            let fault = faults[count as usize % faults.len()];
            eprintln!("at operation {}: {fault:?}", begun());
            fault.strike(&self.host, count, &mut dice);
            self.faults.fetch_add(1, Ordering::Relaxed);
        }
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is no number")))
}

#[test]
fn mixed_work_stays_right_while_everything_under_it_fails() {
    let (operations, seed) = (setting("TOWLINE_SOAK_OPERATIONS", 320), setting("TOWLINE_SOAK_SEED", 1));
    let began = Instant::now();
    let soak = Soak {
        host: TestHost::builder().delay(Duration::from_millis(2)).file(ledger::FILE, "").start(),
        ledger: Ledger::default(),
        seed,
        spacing: (operations / 16).clamp(1, 80),
        begun: 0.into(),
        faults: 0.into(),
        deadline: began + TIME_LIMIT,
    };
    // A new daemon would hide whatever the last one had leaked.
    let sparing: Vec<_> = FAULTS.into_iter().filter(|fault| *fault != Fault::KillDaemon).collect();

    soak.round(operations / 2, &FAULTS);
    let before = soak.round(operations * 7 / 10, &sparing);
    let after = soak.round(operations, &sparing);

    let (faults, took) = (soak.faults.load(Ordering::Relaxed), began.elapsed());
    eprintln!("seed {seed}: {operations} operations and {faults} faults in {took:.0?}");
    soak.ledger.conclude();
    after.assert_no_more_than(&before);
}
