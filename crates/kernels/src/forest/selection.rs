//! Evaluates a small tree from its leaves up, for a group of rows at once. It makes every test,
//! but in vectors, and no load waits for a comparison.

use super::{Feature, GROUP};

/// The slots of so many tests and their leaves fit the L1 cache.
const MAX_TESTS: usize = 96;
/// A step of a walk takes about as long as this many tests in vectors.
const TESTS_PER_STEP: usize = 12;

/// Fills its slot from one of two others.
#[derive(Clone, Copy)]
struct Test<Key> {
    threshold: Key,
    column: usize,
    slot: u8,
    children: [u8; 2],
}

#[repr(align(64))]
pub(super) struct Selection<T: Feature> {
    /// For each node and row, what the leaf has that the row reaches from there. The root's is first.
    slots: [[T::Key; GROUP]; 256],
    /// Parents come before their children.
    tests: [Test<T::Key>; MAX_TESTS],
    count: usize,
}

impl<T: Feature> Selection<T> {
    pub fn new() -> Self {
        let test = Test { threshold: T::LEAST, column: 0, slot: 0, children: [0; 2] };
        Self { slots: [[T::LEAST; GROUP]; 256], tests: [test; MAX_TESTS], count: 0 }
    }

    /// Takes the tree at `root`, unless walking it is faster. `of_leaf` gets a leaf's node.
    #[inline(always)]
    pub fn take(
        &mut self,
        nodes: &[[T::Key; 3]],
        [root, depth]: [usize; 2],
        of_leaf: impl Fn(usize) -> T::Key,
    ) -> bool {
        let (mut queue, mut slot) = ([root; 2 * MAX_TESTS + 1], 0);
        self.count = 0;
        while slot <= 2 * self.count {
            let [threshold, column, next] = nodes[queue[slot]];
            let (column, low) = (T::index(column), 2 * self.count + 1);
            if column == 0 {
                self.slots[slot] = [of_leaf(queue[slot]); GROUP];
            } else if self.count == MAX_TESTS.min(TESTS_PER_STEP * depth) {
                return false;
            } else {
                (queue[low], queue[low + 1]) = (T::index(next), T::index(next) + 1);
                let children = [low as u8, low as u8 + 1];
                self.tests[self.count] = Test { threshold, column, slot: slot as u8, children };
                self.count += 1;
            }
            slot += 1;
        }
        true
    }

    #[inline(always)]
    pub fn evaluate(&mut self, keys: &[[T::Key; GROUP]]) -> &[T::Key; GROUP] {
        for test in self.tests[..self.count].iter().rev() {
            let (keys, [low, high]) = (&keys[test.column], test.children.map(usize::from));
            let mut chosen = self.slots[low];
            for row in 0..GROUP {
                let is_above = keys[row] > test.threshold;
                chosen[row] =
                    std::hint::select_unpredictable(is_above, self.slots[high][row], chosen[row]);
            }
            self.slots[usize::from(test.slot)] = chosen;
        }
        &self.slots[0]
    }
}
