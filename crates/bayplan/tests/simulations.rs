//! The queue's two examples, against the counts that Celerity's scheduler was measured to give.

#[path = "../examples/rsim/radiosity.rs"]
mod radiosity;
#[path = "../examples/wave_sim/wave.rs"]
mod wave;

use bayplan::queue::*;

type Program = fn(&mut Queue) -> Result<Buffer<f32, 2>>;

const WAVE: Program = |queue| wave::submit(queue, 512, 400);
const RADIOSITY: Program = |queue| radiosity::submit(queue, 1024, 500);

fn options(growth: Growth, lookahead: Lookahead) -> Options {
    Options::new().growth(growth).lookahead(lookahead).lookahead_max(16_384).on_warning(|_| ())
}

fn run(options: &Options, program: Program) -> Result<Counters> {
    let mut queue = Queue::new(options)?;
    let _result = program(&mut queue)?;
    queue.wait().map(|()| queue.counters())
}

#[test]
fn allocations_and_resizes_are_celeritys_and_by_default_nothing_is_copied() {
    for (program, nodes, devices, without, with) in [
        (WAVE, 1, 1, (2, 0), (2, 0)),
        (WAVE, 1, 4, (16, 8), (8, 0)),
        (WAVE, 4, 1, (4, 2), (2, 0)),
        (RADIOSITY, 1, 1, (501, 498), (2, 0)),
        (RADIOSITY, 1, 4, (4000, 3988), (12, 0)),
    ] {
        let counts = |growth, lookahead| {
            let counters =
                run(&options(growth, lookahead).devices(devices).dry_run(nodes), program).unwrap();
            (counters.allocations, counters.resizes)
        };
        assert_eq!(counts(Growth::Exact, Lookahead::None), without);
        assert_eq!(counts(Growth::Exact, Lookahead::Auto), with);
        assert_eq!(counts(Growth::Exact, Lookahead::Infinite), with);
        assert_eq!(counts(Growth::default(), Lookahead::default()), (2 * devices as u64, 0));
    }
}

#[test]
fn pages_that_boxes_share_are_counted_once() {
    let options = options(Growth::InPlace, Lookahead::Auto).devices(4).dry_run(1);
    let (data, page) = (4 * (1024 * 1024 + 4 * 500 * 1024), 64 << 10);
    assert!(run(&options, RADIOSITY).unwrap().peak_bytes <= data + 12 * page);
}

#[test]
fn radiosity_runs_before_its_last_task_is_submitted() {
    for growth in [Growth::default(), Growth::Geometric] {
        let mut queue = Queue::new(&options(growth, Lookahead::default()).record(true)).unwrap();
        // More steps could follow: nothing has flushed.
        let _light = radiosity::submit(&mut queue, 64, 50).unwrap();
        let has_run = |_: &usize| {
            std::thread::sleep(std::time::Duration::from_millis(1));
            let record = queue.record().unwrap();
            record.instructions().of_kind(InstructionKind::Kernel).any(|it| it.time().is_some())
        };
        assert!((0..100_000).any(|attempt| has_run(&attempt)));
    }
}

#[test]
fn lookahead_fits_a_wave_into_a_tenth_more_than_its_data() {
    let budget = 2 * 128 * 128 * 4 * 11 / 10;
    let run = |lookahead| {
        let options = options(Growth::Exact, lookahead).devices(4).memory_budget(budget);
        run(&options, |queue| wave::submit(queue, 128, 20))
    };
    assert_eq!(run(Lookahead::Auto).unwrap().peak_bytes, 2 * (128 + 6) * 128 * 4);
    let error = run(Lookahead::None).unwrap_err();
    assert_eq!(bayplan::Error::from(error.clone()).kind(), bayplan::ErrorKind::Resources);
    assert!(
        ["live buffers:", "\n  `u`: ", "\n  `up`: "]
            .iter()
            .all(|it| error.to_string().contains(it)),
        "{error}"
    );
}

#[test]
fn nodes_and_devices_give_the_same_bits_as_one_thread() {
    let programs: [Program; 2] =
        [|queue| wave::submit(queue, 37, 30), |queue| radiosity::submit(queue, 21, 12)];
    for program in programs {
        let results = |nodes, options: Options| {
            let values =
                |queue: &mut Queue| program(queue).and_then(|result| queue.fence(&result))?.wait();
            simulate(nodes, &options, values).unwrap()
        };
        let alone = results(1, Options::new().threads(1)).remove(0);
        assert_eq!(results(4, Options::new().devices(2).threads(2)), vec![alone; 4]);
    }
}
