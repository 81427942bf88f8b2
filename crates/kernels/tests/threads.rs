//! The thread pool.

use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::thread;

use bayplan_kernels::Threads;
use fastrand::Rng;

fn threads(count: usize) -> Threads {
    Threads::new(NonZeroUsize::new(count).unwrap()).unwrap()
}

fn each_element_is_visited_once(threads: &Threads, rng: &mut Rng) {
    let mut values = vec![0; rng.usize(..300)];
    threads.for_each_chunk(&mut values, rng.usize(1..20), |start, chunk| {
        (start..).zip(chunk).for_each(|(index, value)| *value += index + 1);
    });
    assert!(values.iter().copied().eq(1..=values.len()));
}

#[test]
fn callers_that_share_a_pool_each_get_all_their_work_done() {
    let threads = &threads(3);
    thread::scope(|scope| {
        for seed in 0..4 {
            let mut rng = Rng::with_seed(seed);
            scope.spawn(move || {
                (0..3000).for_each(|_| each_element_is_visited_once(threads, &mut rng))
            });
        }
    });
}

#[test]
fn sleeping_helpers_wake_and_each_has_its_own_scratch() {
    let (threads, all_inside) = (threads(4), Barrier::new(4));
    for _ in 0..20 {
        thread::sleep(std::time::Duration::from_millis(2));
        let mut scratch = [0; 4];
        threads.for_each_task(4, &mut scratch, |_, own| {
            own[0] += 1;
            all_inside.wait();
        });
        assert_eq!(scratch, [1; 4]);
    }
}

#[test]
fn a_panic_on_any_thread_reaches_the_caller_and_the_pool_survives() {
    let (threads, both_inside) = (threads(2), Barrier::new(2));
    for failing in 0..2 {
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            threads.for_each_task(2, &mut [], |task, _| {
                both_inside.wait();
                assert!(task != failing, "on purpose");
            });
        }));
        assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&"on purpose"));
        each_element_is_visited_once(&threads, &mut Rng::with_seed(0));
    }
}
