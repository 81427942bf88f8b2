//! Queue programs for `tests/test_mpi.py` to start under `mpirun`. The argument picks one.

use std::process::ExitCode;

use bayplan_queue::*;

fn main() -> ExitCode {
    let program = std::env::args().nth(1).unwrap_or_default();
    let outcome = match &*program {
        "exchange" => (0..2).try_for_each(|_| exchange()),
        _ => go_wrong(&program),
    };
    outcome
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// Halos, a reduction, a collective, and a fence whose messages go in several pieces.
fn exchange() -> Result<()> {
    const LEN: usize = 5 << 20;
    let mut queue = Queue::new(&Options::new().devices(2))?;
    assert_eq!(Queue::new(&Options::new().alone(true))?.nodes(), 1);
    let (line, total) = (queue.buffer::<u64, 1>("line", [LEN])?, queue.buffer("total", [])?);
    let all = line.discard_write(Mapper::one_to_one());
    queue.kernel("number", [LEN]).run(all, |chunk, mut line| {
        let row = line.row_mut(chunk.start(), chunk.shape()[0]);
        row.iter_mut().zip(chunk.range(0)).for_each(|(value, at)| *value = at as u64);
    })?;
    let accesses = (line.read(Mapper::neighborhood([1])), total.discard_reduce(0, |a, b| a + b));
    queue.kernel("add up rises", 1..LEN).run(accesses, |chunk, (line, mut total)| {
        let row = line.row([chunk.start()[0] - 1], chunk.shape()[0] + 1);
        total.combine(row.windows(2).map(|pair| pair[1] - pair[0]).sum::<u64>());
    })?;
    let group = queue.collective_group();
    queue.collective("gather", &group, (), |nodes, ()| {
        let expected: Vec<_> = (0..nodes.nodes()).map(|node| vec![node; node]).collect();
        assert_eq!(nodes.all_gather(&vec![nodes.node(); nodes.node()])?, expected);
        Ok(())
    })?;
    assert_eq!(queue.fence(&total)?.wait()?, [LEN as u64 - 1]);
    assert!(queue.fence(&line)?.wait()?.into_iter().eq(0..LEN as u64));
    queue.barrier()?;
    println!("node {} of {} agrees", queue.node(), queue.nodes());
    Ok(())
}

/// The last rank does what `fault` says, and the others wait for its data.
fn go_wrong(fault: &str) -> Result<()> {
    let mut queue = Queue::new(&Options::new())?;
    let fault = if queue.node() + 1 == queue.nodes() { fault } else { "" };
    match fault {
        "return" => return Ok(()),
        "exit" => std::process::exit(0),
        "abort" => std::process::abort(),
        "panic" => panic!("the program is broken"),
        "wait" => queue.wait()?,
        _ => {}
    }
    let (line, fails) = (queue.buffer::<u8, 1>("line", [64])?, fault == "kernel");
    let name = if fault == "rename" { "other" } else { "fill" };
    queue.kernel(name, [64]).try_run(line.discard_write(Mapper::one_to_one()), move |_, _| {
        if fails { Err("the kernel is broken".into()) } else { Ok(()) }
    })?;
    queue.fence(&line)?.wait()?;
    queue.barrier()?;
    drop(queue);
    if fault == "one-queue" { Ok(()) } else { Queue::new(&Options::new())?.barrier() }
}
