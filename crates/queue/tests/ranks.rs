//! Queue programs for `tests/test_mpi.py` to start under `mpirun`. The argument picks one.

use std::process::ExitCode;

use bayplan_queue::rsmpi::collective::SystemOperation;
use bayplan_queue::rsmpi::topology::SimpleCommunicator;
use bayplan_queue::rsmpi::traits::{
    Communicator as _, CommunicatorCollectives, Destination, Source,
};
use bayplan_queue::rsmpi::{Threading, initialize_with_threading};
use bayplan_queue::*;

fn main() -> ExitCode {
    let program = std::env::args().nth(1).unwrap_or_default();
    let outcome = match &*program {
        "exchange" => (0..2).try_for_each(|_| exchange()),
        "own-mpi" => with_own_mpi(Threading::Multiple),
        "single-mpi" => with_own_mpi(Threading::Single),
        "beside" => use_mpi_beside_the_queue(),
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

fn with_own_mpi(threading: Threading) -> Result<()> {
    let _universe = initialize_with_threading(threading).expect("nothing has started MPI");
    use_mpi_beside_the_queue()
}

/// Messages of the program's own, on the world and in collective tasks, while the queue sends its.
fn use_mpi_beside_the_queue() -> Result<()> {
    let mut queue = Queue::new(&Options::new())?;
    let (node, nodes, groups) =
        (queue.node(), queue.nodes(), [queue.mpi_group()?, queue.mpi_group()?]);
    let sums = queue.buffer::<usize, 1>("sums", [nodes])?;
    for round in 0..20 {
        let own = sums.discard_write(Mapper::one_to_one());
        queue.collective("sum", &groups[round % 2], own, move |ranks, mut sums| {
            let ranks = ranks.mpi().ok_or("there is no communicator")?;
            ranks.all_reduce_into(&(round + node), &mut sums[[node]], SystemOperation::sum());
            Ok(())
        })?;
        let (fence, world) = (queue.fence(&sums)?, SimpleCommunicator::world());
        if node == 0 {
            (1..nodes).for_each(|_| assert_eq!(world.any_process().receive::<usize>().0, round));
        } else {
            world.process_at_rank(0).send(&round);
        }
        world.barrier();
        assert_eq!(fence.wait()?, vec![(round..round + nodes).sum::<usize>(); nodes]);
    }
    println!("node {node} of {nodes} agrees");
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
