//! Several nodes.

use std::sync::atomic::{AtomicUsize, Ordering};

use bayplan_queue::*;

use crate::support::*;

fn numbered(queue: &mut Queue, len: usize) -> Result<Buffer<usize, 1>> {
    let buffer = queue.buffer("line", [len])?;
    queue.kernel("number", [len]).run(
        buffer.discard_write(Mapper::one_to_one()),
        |chunk, mut it| {
            chunk.range(0).for_each(|at| it[[at]] = at);
        },
    )?;
    Ok(buffer)
}

#[test]
fn only_halos_cross_and_only_once() {
    let counters = simulate(4, &exact(Lookahead::Auto), |queue| {
        let line = numbered(queue, 400)?;
        for _ in 0..2 {
            queue.kernel("read", [400]).run(
                line.read(Mapper::neighborhood([2])),
                |chunk, it| {
                    assert!(it.bounds().range(0).all(|at| it[[at]] == at), "{chunk:?}");
                },
            )?;
        }
        queue.wait()?;
        let Counters { messages, message_bytes, peak_bytes, .. } = queue.counters();
        Ok([messages, message_bytes / 8, peak_bytes / 8])
    });
    assert_eq!(counters.unwrap(), [[1, 2, 102], [2, 4, 104], [2, 4, 104], [1, 2, 102]]);
}

#[test]
fn a_push_and_an_await_push_come_before_the_execution() {
    let mut queue = recorded(defaults(), 3);
    let line = numbered(&mut queue, 9).unwrap();
    queue.kernel("read", [9]).run(line.read(Mapper::all()), |_, _| ()).unwrap();
    let record = queue.record().unwrap();
    let [_, write, push, await_push, read] = record.commands().entries() else {
        panic!("{record:?}")
    };
    assert_eq!((push.kind(), push.boxes()), (CommandKind::Push, &[vec![0..3]][..]));
    assert_eq!(
        (await_push.kind(), await_push.boxes()),
        (CommandKind::AwaitPush, &[vec![3..9]][..])
    );
    assert_eq!(push.dependencies(), [write.id()]);
    assert_eq!(read.dependencies(), [write.id(), await_push.id()]);
}

#[test]
fn nodes_are_reduced_in_their_order_and_the_old_value_once() {
    // The last element is ten to the number of digits, so that joining is associative.
    let join =
        |[left, scale]: [u64; 2], [right, shift]: [u64; 2]| [left * shift + right, scale * shift];
    let numbers = simulate(3, &defaults().devices(2), |queue| {
        let number = queue.buffer_from("number", [], [[9, 10]])?;
        queue.kernel("digits", 1..9).run(number.reduce([0, 1], join), |chunk, mut number| {
            chunk.range(0).for_each(|digit| number.combine([digit as u64, 10]));
        })?;
        Ok(queue.fence(&number)?.wait()?[0][0])
    });
    assert_eq!(numbers.unwrap(), [912_345_678; 3]);
}

#[test]
fn collective_tasks_talk_within_their_group() {
    let heard = simulate(3, &defaults(), |queue| {
        let line = numbered(queue, 7)?;
        let (group, heard) = (queue.collective_group(), queue.host_object(Vec::new()));
        for factor in [1, 10] {
            let accesses = (line.read(Mapper::even_split()), heard.side_effect());
            queue.collective("tell", &group, accesses, move |nodes, (share, mut heard)| {
                let own = Vec::from_iter(share.as_slice().unwrap().iter().map(|it| it * factor));
                heard.extend(nodes.all_gather(&own)?);
                Ok(())
            })?;
        }
        queue.fence_object(&heard)?.wait()
    });
    let expected =
        [vec![0, 1, 2], vec![3, 4], vec![5, 6], vec![0, 10, 20], vec![30, 40], vec![50, 60]];
    assert_eq!(heard.unwrap(), [(); 3].map(|()| expected.clone()));
}

#[test]
fn a_barrier_waits_for_the_work_of_all_nodes() {
    static DONE: AtomicUsize = AtomicUsize::new(0);
    let seen = simulate(4, &defaults(), |queue| {
        queue.host_task("work", [4]).run((), |chunk, ()| {
            std::thread::sleep(std::time::Duration::from_millis(5 * chunk.start()[0] as u64));
            DONE.fetch_add(1, Ordering::SeqCst);
        })?;
        queue.barrier()?;
        Ok(DONE.load(Ordering::SeqCst))
    });
    assert_eq!(seen.unwrap(), [4; 4]);
}

/// Repeated, as the collective's echo of the failure races the failure itself.
#[test]
fn a_failure_on_one_node_reaches_all() {
    (0..200).for_each(|_| fail_before_a_collective());
}

fn fail_before_a_collective() {
    let errors = std::sync::Mutex::new(Vec::new());
    let outcome = simulate(4, &defaults(), |queue| {
        let line = numbered(queue, 8)?;
        queue.kernel("check", [8]).try_run(line.read_write(Mapper::one_to_one()), |chunk, _| {
            if chunk.range(0).contains(&5) { Err("five".into()) } else { Ok(()) }
        })?;
        let group = queue.collective_group();
        queue.collective("meet", &group, (), |nodes, ()| {
            Ok(nodes.all_gather(&[0_u8]).map(drop)?)
        })?;
        let error = queue.fence(&line)?.wait().unwrap_err();
        errors.lock().unwrap().push(error.to_string());
        Ok(())
    });
    let message = "on node 2: task `check` failed: five";
    assert_eq!(errors.into_inner().unwrap(), [message; 4]);
    assert_fails(outcome, ErrorKind::Task, &[message]);
}

#[test]
fn a_node_that_ends_early_does_not_hang_the_others() {
    let run = |leave: fn(&mut Queue) -> Result<()>| {
        simulate(3, &defaults(), |queue| {
            let line = numbered(queue, 6)?;
            if queue.node() == 1 { leave(queue) } else { queue.fence(&line)?.wait().map(drop) }
        })
    };
    assert_fails(run(|_| Ok(())), ErrorKind::Cluster, &["node 1 has ended"]);
    let refused = |queue: &mut Queue| queue.buffer::<(), 0>("cause", []).map(drop);
    assert_fails(run(refused), ErrorKind::Argument, &["`cause`"]);
}

#[test]
fn a_node_does_not_send_far_ahead_of_a_slow_one() {
    const STEPS: usize = 100;
    static SENDER_STEPS: AtomicUsize = AtomicUsize::new(0);
    let outcome = simulate(2, &defaults().threads(1), |queue| {
        let (frame, file) = (queue.buffer::<u8, 2>("frame", [2, 2 << 20])?, queue.host_object(()));
        for step in 0..STEPS {
            queue.kernel("draw", [2]).run(
                frame.discard_write(Mapper::even_split()),
                move |chunk, mut it| {
                    it.fill(step as u8);
                    SENDER_STEPS.fetch_add(chunk.start()[0], Ordering::Relaxed);
                },
            )?;
            queue.once(
                "save",
                (frame.read(Mapper::all()), file.side_effect()),
                move |(frame, _)| {
                    if step == 0 {
                        std::thread::sleep(std::time::Duration::from_millis(500));
                    }
                    assert_eq!(frame[[1, 7]], step as u8);
                    assert!(SENDER_STEPS.load(Ordering::Relaxed) < step + 20);
                    Ok(())
                },
            )?;
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn nodes_that_submit_different_tasks_are_told_so() {
    type Deviation = fn(&mut Queue, &Buffer<usize, 1>, bool) -> Result<()>;
    let cases: [(Deviation, &str); 4] = [
        (
            |queue, _, odd| queue.kernel(if odd { "b" } else { "a" }, [9]).run((), |_, ()| ()),
            "in the place of task",
        ),
        (
            |queue, _, odd| queue.kernel("a", [9 + usize::from(odd)]).run((), |_, ()| ()),
            "task `a` with another range, buffer or mapper",
        ),
        (
            |queue, line, odd| {
                let read = line.read(Mapper::neighborhood([usize::from(odd)]));
                queue.kernel("a", [9]).run(read, |_, _| ())
            },
            "task `a` with another range, buffer or mapper",
        ),
        (|queue, _, odd| if odd { queue.wait() } else { Ok(()) }, "a wait"),
    ];
    for (deviate, expected) in cases {
        for (nodes, odd_one) in [(2, 0), (3, 1), (4, 3)] {
            let outcome = simulate(nodes, &defaults(), |queue| {
                let (line, odd) = (numbered(queue, 9)?, queue.node() == odd_one);
                let fenced = deviate(queue, &line, odd).and_then(|()| queue.fence(&line)?.wait());
                assert!(fenced.is_err(), "it took data from a node with another program");
                Ok(queue.barrier().unwrap_err())
            });
            let message = outcome.unwrap_err().to_string();
            assert!(message.contains("different tasks") && message.contains(expected), "{message}");
        }
    }
}

#[test]
fn an_abort_reaches_a_node_that_only_checks() {
    let outcome = simulate(3, &defaults(), |queue| {
        if queue.node() == 1 {
            queue.abort("the disk is full");
        }
        while queue.check().is_ok() {
            std::thread::yield_now();
        }
        Ok(())
    });
    assert_eq!(outcome.unwrap_err().to_string(), "on node 1: the disk is full");
}
