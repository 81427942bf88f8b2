//! Symbolic arithmetic against the same arithmetic on numbers.

use bayplan_graph::Size;
use bayplan_graph::size::{Bounds, SizeValues, Sizes, Source, Symbol};
use fastrand::Rng;

fn symbol(sizes: &mut Sizes, axis: usize) -> Size {
    sizes.new_symbol(Symbol { source: Source::Axis { input: 0, axis }, name: None }, Bounds::LENGTH)
}

fn evaluate(values: &mut SizeValues, sizes: &Sizes, lengths: &[usize]) -> bool {
    values.evaluate(sizes, 0, |source| match source {
        Source::Axis { axis, .. } => lengths[axis] as i64,
        _ => unreachable!(),
    })
}

#[test]
fn simplifying_never_changes_a_value_and_bounds_hold() {
    for seed in 0..2000 {
        let mut rng = Rng::with_seed(seed);
        let lengths = [0; 3].map(|_| rng.usize(..9));
        let mut sizes = Sizes::default();
        let mut known: Vec<(Size, i64)> =
            (0..3).map(|axis| (symbol(&mut sizes, axis), lengths[axis] as i64)).collect();
        known.extend([-3, -1, 0, 1, 2, 3, 4].map(|value| (Size::Fixed(value), value)));

        for _ in 0..25 {
            let [(a, x), (b, y)] = [0; 2].map(|_| known[rng.usize(..known.len())]);
            known.push(match rng.usize(..9) {
                0 => (sizes.sub(a, b), x - y),
                1 if (x * y).abs() < 1000 => (sizes.mul(a, b), x * y),
                2 if y > 0 => (sizes.floor_div(a, b), (x as f64 / y as f64).floor() as i64),
                3 if y > 0 => (sizes.ceil_div(a, b), (x as f64 / y as f64).ceil() as i64),
                4 => (sizes.min(a, b), x.min(y)),
                5 => (sizes.max(a, b), x.max(y)),
                6 => (sizes.less(a, b), (x < y).into()),
                7 if x == y || x == 1 || y == 1 => {
                    (sizes.broadcast(a, b), if x == 1 { y } else { x })
                }
                _ => (sizes.add(a, b), x + y),
            });
        }

        let mut values = SizeValues::default();
        assert!(evaluate(&mut values, &sizes, &lengths), "seed {seed}");
        for (size, expected) in known {
            let bounds = sizes.bounds(size);
            assert_eq!(values.get(size), expected, "seed {seed}");
            assert!((bounds.low..=bounds.high).contains(&expected), "seed {seed}");
        }
    }
}

#[test]
fn the_two_branches_of_a_strided_residual_block_have_one_length() {
    let mut sizes = Sizes::default();
    let height = symbol(&mut sizes, 0);
    let plus_one = sizes.add(height, Size::ONE);
    assert_eq!(sizes.floor_div(plus_one, Size::Fixed(2)), sizes.ceil_div(height, Size::Fixed(2)));
}

#[test]
fn an_inferred_length_divides_exactly() {
    let mut sizes = Sizes::default();
    let [batch, tokens] = [0, 1].map(|axis| symbol(&mut sizes, axis));
    let total = sizes.product(&[batch, tokens, Size::Fixed(384)]);
    let rest = sizes.product(&[Size::Fixed(32), tokens, batch]);
    assert_eq!(sizes.floor_div(total, rest), Size::Fixed(12));
}

#[test]
fn repeated_squaring_stays_small_and_its_overflow_is_reported() {
    let mut sizes = Sizes::default();
    let [a, b] = [0, 1].map(|axis| symbol(&mut sizes, axis));
    let sum = sizes.add(a, b);
    let power = (0..1000).fold(sum, |power, _| sizes.mul(power, power));

    let mut values = SizeValues::default();
    assert!(evaluate(&mut values, &sizes, &[0, 1]));
    assert_eq!(values.get(power), 1);
    assert!(!evaluate(&mut values, &sizes, &[1, 1]));
}
