//! The strategies on a convolutional model with a large image.

mod support;

use bayplan::{Options, Strategy};
use support::{image_model, named, random_tensor};

#[test]
fn local_vars_needs_less_than_half_the_arena_and_gives_the_same_bits() {
    let [isolated, local, auto] = [Strategy::LocalIsolated, Strategy::LocalVars, Strategy::Auto]
        .map(|strategy| {
            image_model().compile(&Options::new().threads(2).strategy(strategy)).unwrap()
        });
    let plans =
        |side| [&isolated, &local, &auto].map(|it| it.plan([("x", [1, 3, side, side])]).unwrap());
    let is_grouped =
        |plan: &bayplan::MemoryPlan| plan.steps.iter().any(|step| step.group.is_some());

    let large = plans(1024);
    assert_eq!(large.each_ref().map(is_grouped), [false, true, true]);
    assert!(large[1..].iter().all(|plan| 2 * plan.arena_bytes < large[0].arena_bytes));
    assert_eq!(plans(200).each_ref().map(is_grouped), [false, true, false]);

    let image = [random_tensor(0, &[2, 3, 200, 211])];
    let [whole, banded] =
        [isolated, local].map(|it| it.run(&mut it.context(), named(&it, &image)).unwrap());
    assert_eq!(whole, banded);
}
