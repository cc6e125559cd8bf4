use std::collections::VecDeque;

use ndarray::{Array2, ArrayView1, s};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand_mt::Mt;

use super::Forest;
use crate::Control;

const COLUMNS: u32 = 4;
const OUTPUTS: usize = 3;

/// The oracle: a tree as a textbook has it.
enum Tree {
    Leaf(Vec<f64>),
    Split { column: u32, test: Test, gap_goes_right: bool, children: Box<[Tree; 2]> },
}

enum Test {
    Above(f64),
    Among(Vec<u32>),
}

/// What the random trees are like. Column 0 holds the categories, if there are any.
#[derive(Clone, Copy, Debug)]
struct Shape {
    leaves: u32,
    leaf_width: usize,
    thresholds: u32,
    categories: bool,
}

impl Tree {
    fn random(leaves: u32, shape: Shape, random: &mut Mt) -> Self {
        if leaves == 1 {
            return Self::Leaf(
                (0..shape.leaf_width).map(|_| f64::from(random.next_u32()) / 7.0).collect(),
            );
        }
        let (column, left) = (random.next_u32() % COLUMNS, 1 + random.next_u32() % (leaves - 1));
        let test = if shape.categories && column == 0 {
            Test::Among((0..random.next_u32() % 40).map(|_| random.next_u32() % 70).collect())
        } else {
            Test::Above(f64::from(random.next_u32() % shape.thresholds))
        };
        let children =
            Box::new([left, leaves - left].map(|count| Self::random(count, shape, random)));
        Self::Split { column, test, gap_goes_right: random.next_u32() % 2 == 1, children }
    }

    fn leaf(&self, row: ArrayView1<f64>) -> &[f64] {
        match self {
            Self::Leaf(values) => values,
            Self::Split { column, test, gap_goes_right, children } => {
                let x = row[*column as usize];
                let right = match test {
                    _ if x.is_nan() => *gap_goes_right,
                    Test::Above(threshold) => x > *threshold,
                    Test::Among(members) => x >= 0.0 && members.contains(&(x as u32)),
                };
                children[usize::from(right)].leaf(row)
            }
        }
    }

    fn store(&self, forest: &mut Forest) {
        let mut queue = VecDeque::from([self]);
        while let Some(node) = queue.pop_front() {
            match node {
                Self::Leaf(values) => {
                    forest.nodes.push(0);
                    forest.leaves.extend(values);
                }
                Self::Split { column, test, gap_goes_right, children } => {
                    forest.nodes.push(1 + 2 * column + u32::from(*gap_goes_right));
                    queue.extend(children.iter());
                    match test {
                        Test::Above(threshold) => forest.thresholds.push(*threshold),
                        Test::Among(members) => {
                            let mut words = [0; 3];
                            members
                                .iter()
                                .for_each(|&at| words[at as usize / 32] |= 1 << (at % 32));
                            forest.sets.extend([3].into_iter().chain(words));
                        }
                    }
                }
            }
        }
    }
}

fn forest_of(trees: &[Tree], shape: Shape) -> Forest {
    let first_outputs =
        (0..trees.len()).map(|tree| tree % (1 + OUTPUTS - shape.leaf_width)).collect();
    let (nodes, thresholds, sets, leaves, layout) = Default::default();
    let (leaf_width, categorical) = (shape.leaf_width, vec![0; shape.categories.into()]);
    let mut forest = Forest {
        nodes,
        thresholds,
        categorical,
        sets,
        leaves,
        leaf_width,
        first_outputs,
        outputs: OUTPUTS,
        layout,
    };
    trees.iter().for_each(|tree| tree.store(&mut forest));
    forest
}

/// Both sides of the limits up to which a tree is swept: 128 leaves, and 255 thresholds.
fn shapes() -> impl Strategy<Value = Shape> {
    let leaves = prop::sample::select(vec![1, 2, 31, 128, 129, 500]);
    let thresholds = prop::sample::select(vec![3, 255, 256, 1000]);
    (leaves, 1..=OUTPUTS, thresholds, prop::bool::weighted(0.25)).prop_map(
        |(leaves, leaf_width, thresholds, categories)| Shape {
            leaves,
            leaf_width,
            thresholds,
            categories,
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..ProptestConfig::with_cases(150) })]

    #[test]
    fn a_forest_is_the_sum_of_its_trees(shape in shapes(), count in 1..70usize, rows in 1..200usize, seed: u32) {
        let mut random = Mt::new(seed);
        let trees: Vec<_> = (0..count).map(|_| Tree::random(shape.leaves, shape, &mut random)).collect();
        let forest = forest_of(&trees, shape);
        // Gaps, the thresholds themselves, the points between them, and some beyond each end.
        let inputs = Array2::from_shape_simple_fn((rows, COLUMNS as usize), || match random.next_u32() {
            draw if draw % 10 == 0 => f64::NAN,
            draw => f64::from(draw / 10 % (2 * shape.thresholds + 6)) / 2.0 - 1.0,
        });
        let mut expected = Array2::zeros((rows, OUTPUTS));
        for (row, mut sums) in inputs.outer_iter().zip(expected.outer_iter_mut()) {
            for (tree, &first) in trees.iter().zip(&forest.first_outputs) {
                sums.slice_mut(s![first..first + shape.leaf_width]).scaled_add(1.0, &ArrayView1::from(tree.leaf(row)));
            }
        }
        prop_assert_eq!(forest.width(COLUMNS as usize)?, OUTPUTS);
        for (name, control) in Control::for_each_instruction_set() {
            prop_assert_eq!(&forest.apply(&inputs, control.level)?, &expected, "{}", name);
        }
    }
}

/// Where a format with links would have a cycle, this one has a split whose children never come.
#[test]
fn a_tree_that_does_not_end_is_refused() {
    let shape = Shape { leaves: 9, leaf_width: 1, thresholds: 5, categories: false };
    let mut forest = forest_of(&[Tree::random(shape.leaves, shape, &mut Mt::new(0))], shape);
    *forest.nodes.last_mut().unwrap() = 1;
    forest.leaves.pop();
    forest.thresholds.push(0.0);
    assert!(forest.width(COLUMNS as usize).unwrap_err().to_string().contains("whole trees"));
}
