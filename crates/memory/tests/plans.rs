//! The planner against its checker, and the checker against plans that are broken on purpose.

use bayplan_memory::{BufferId, Fault, Plan, Planner, Schedule, Step, check};
use fastrand::Rng;

#[derive(Default)]
struct Program {
    schedule: Schedule,
    sizes: Vec<usize>,
}

impl Program {
    fn buffer(&mut self, bytes: usize) -> BufferId {
        self.sizes.push(bytes);
        self.schedule.new_buffer()
    }

    fn step(
        &mut self,
        reads: &[BufferId],
        bytes: usize,
        in_place: bool,
        scratch: usize,
    ) -> BufferId {
        let (result, scratch) = (self.buffer(bytes), self.buffer(scratch));
        self.schedule.push(Step {
            reads: reads.to_vec(),
            writes: Some(result),
            scratch: Some(scratch),
            may_overwrite: if in_place { reads.to_vec() } else { Vec::new() },
        });
        result
    }

    /// Each step reads up to three of the `reach` results before it.
    fn random(rng: &mut Rng, steps: usize, reach: usize) -> Self {
        let mut program = Self::default();
        let mut results = vec![program.step(&[], 1000, false, 0)];
        for _ in 1..steps {
            let recent = &results[results.len().saturating_sub(reach)..];
            let reads: Vec<_> =
                (0..rng.usize(1..=3)).map(|_| recent[rng.usize(..recent.len())]).collect();
            let bytes = [0, 4, 1000, 1000, 1000, 4096, rng.usize(..20_000)][rng.usize(..7)];
            let scratch = if rng.bool() { rng.usize(..3000) } else { 0 };
            results.push(program.step(&reads, bytes, rng.bool(), scratch));
        }
        program
    }

    fn plan(&self) -> Plan {
        let mut plan = Plan::default();
        Planner::default().plan(&self.schedule, &self.sizes, &mut plan);
        assert_eq!(self.check(&plan), Ok(()));
        plan
    }

    fn check(&self, plan: &Plan) -> Result<(), Fault> {
        check(&self.schedule, &self.sizes, plan)
    }
}

#[test]
fn stages_are_planned_without_later_sizes_and_again_from_any_of_them() {
    let (mut planner, mut plan) = (Planner::default(), Plan::default());
    let (mut arenas, mut floors) = (0, 0);
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let (steps, reach) = if seed % 100 == 0 { (1500, 1500) } else { (rng.usize(2..80), 10) };
        let mut program = Program::random(&mut rng, steps, reach);
        let mut starts: Vec<_> = (0..4).map(|_| rng.usize(..steps)).chain([0, steps]).collect();
        starts.sort_unstable();
        starts.dedup();
        for first in [0, rng.usize(..starts.len() - 1)] {
            for stage in starts[first..].windows(2) {
                // Each step has two buffers.
                let mut known = program.sizes.clone();
                known[2 * stage[1]..].fill(0);
                planner.plan_stage(&program.schedule, stage[0]..stage[1], &known, &mut plan);
            }
            assert_eq!(program.check(&plan), Ok(()), "seed {seed}");
            if first == 0 {
                (arenas, floors) = (arenas + plan.arena_bytes, floors + plan.live_peak_bytes());
            }
            let last = starts[starts.len() - 2];
            program.sizes[2 * last..].iter_mut().for_each(|bytes| *bytes *= 2);
        }
    }
    assert!(arenas < floors * 5 / 4, "{arenas} bytes for a floor of {floors}");
}

#[test]
fn random_programs_get_sound_and_tight_plans() {
    let (mut planner, mut plan) = (Planner::default(), Plan::default());
    let (mut arenas, mut floors) = (0, 0);
    for seed in 0..500 {
        let mut rng = Rng::with_seed(seed);
        let (steps, reach) = (rng.usize(1..80), rng.usize(1..20));
        let program = Program::random(&mut rng, steps, reach);
        planner.plan(&program.schedule, &program.sizes, &mut plan);
        assert_eq!(program.check(&plan), Ok(()), "seed {seed}");
        assert!(plan.arena_bytes >= plan.live_peak_bytes(), "seed {seed}");
        arenas += plan.arena_bytes;
        floors += plan.live_peak_bytes();
    }
    assert!(arenas * 100 <= floors * 103, "{arenas} bytes for a floor of {floors}");
}

#[test]
fn steps_that_take_turns_keep_all_their_values_apart() {
    let mut caught = 0;
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let program = Program::random(&mut rng, 40, 4);
        let interleaved =
            [0, 10, 20, 30].map(|start| start + rng.usize(..3)..start + rng.usize(5..=10));
        let mut plan = Plan { interleaved: interleaved.to_vec(), ..Plan::default() };
        Planner::default().plan(&program.schedule, &program.sizes, &mut plan);
        assert_eq!(program.check(&plan), Ok(()), "seed {seed}");

        let one_by_one = Plan { interleaved: plan.interleaved, ..program.plan() };
        caught += usize::from(program.check(&one_by_one).is_err());
    }
    assert!(caught > 190, "the checker passed all but {caught} plans that ignore the turns");
}

#[test]
fn thousands_of_values_live_at_once_still_share_memory() {
    let program = Program::random(&mut Rng::with_seed(1), 20_000, 2_000);
    let plan = program.plan();
    assert!(plan.arena_bytes * 4 <= plan.live_peak_bytes() * 5);
}

#[test]
fn a_chain_needs_two_buffers_or_one_in_place() {
    for (in_place, expected) in [(false, 2048), (true, 1024)] {
        let mut program = Program::default();
        let first = program.step(&[], 1024, false, 0);
        (0..10).fold(first, |value, _| program.step(&[value], 1024, in_place, 0));
        let plan = program.plan();
        assert_eq!((plan.arena_bytes, plan.live_peak_bytes()), (expected, expected));
    }
}

#[test]
fn a_value_is_not_overwritten_if_it_is_read_later_or_twice_or_is_another_size() {
    let mut program = Program::default();
    let a = program.step(&[], 64, false, 0);
    let b = program.step(&[a], 64, true, 0);
    let c = program.step(&[b, b], 64, true, 0);
    program.step(&[a, c], 128, true, 0);
    assert_eq!(program.plan().overwrites, [None; 4]);
}

#[test]
fn the_checker_names_each_kind_of_broken_plan() {
    let mut program = Program::default();
    let a = program.step(&[], 128, false, 0);
    let b = program.step(&[], 128, false, 0);
    let c = program.step(&[b], 128, false, 64);
    program.step(&[a, c], 128, true, 0);
    let scratch = BufferId(c.0 + 1);
    let broken = |damage: &dyn Fn(&mut Plan)| {
        let mut plan = program.plan();
        damage(&mut plan);
        program.check(&plan).unwrap_err()
    };

    let share = |moved: BufferId, onto: BufferId| {
        broken(&|plan| plan.offsets[moved.0] = plan.offsets[onto.0])
    };
    assert_eq!(share(b, a), Fault::Lost { step: 3, buffer: a });
    assert_eq!(share(c, b), Fault::Clobbered { step: 2, buffer: b });
    assert_eq!(share(scratch, c), Fault::Clobbered { step: 2, buffer: c });
    assert_eq!(
        broken(&|plan| plan.offsets[scratch.0] = plan.offsets[a.0] + 64),
        Fault::Lost { step: 3, buffer: a }
    );
    assert_eq!(
        broken(&|plan| plan.overwrites[2] = Some(b)),
        Fault::BadOverwrite { step: 2, buffer: b }
    );
    assert_eq!(broken(&|plan| plan.offsets[a.0] += 4), Fault::Misplaced(a));
    assert!(matches!(broken(&|plan| plan.arena_bytes -= 64), Fault::Misplaced(_)));
}

#[test]
fn tenancies_keep_apart_and_add_up_to_what_is_live() {
    for seed in 0..100 {
        let program = Program::random(&mut Rng::with_seed(seed), 40, 6);
        let interleaved = if seed % 2 == 0 { vec![5..9, 20..31] } else { Vec::new() };
        let mut plan = Plan { interleaved, ..Plan::default() };
        Planner::default().plan(&program.schedule, &program.sizes, &mut plan);
        let mut tenancies = plan.tenancies(&program.schedule, &program.sizes);
        tenancies.sort_by_key(|it| it.bytes.start);
        for (step, &live_bytes) in plan.live_bytes.iter().enumerate() {
            let live = Vec::from_iter(tenancies.iter().filter(|it| it.live.contains(&step)));
            assert!(live.windows(2).all(|it| it[0].bytes.end <= it[1].bytes.start), "seed {seed}");
            let sum: usize = live.iter().map(|it| it.bytes.len().next_multiple_of(64)).sum();
            assert_eq!(sum, live_bytes, "seed {seed}, step {step}");
        }
    }
}
