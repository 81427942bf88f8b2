//! Pools over one to three spatial axes.

use bayplan_graph::Invalid;
use bayplan_graph::ops::{self, ArgPool, Pool, Pooling};
use bayplan_kernels::{Axis, Cpu, Window, pool};
use bayplan_plan::Grain;
use bayplan_tensor::{ElementType, TensorViewMut};
use bytemuck::cast_slice_mut;

use super::typed::with_type;
use super::{Inputs, Kernel, Shapes};

pub(super) fn select(pool: &Pool, element: ElementType) -> Option<Box<dyn Kernel>> {
    let fits = matches!(element, ElementType::F32 | ElementType::U8 | ElementType::I8);
    (fits && matches!(pool.kernel.len(), 1..=3)).then(|| Box::new(pool.clone()) as _)
}

/// A window of one to three axes that slides over the first operand, with this run's sizes.
pub(super) fn geometry(window: &ops::Window, kernel: &[usize], shapes: Shapes<'_>) -> Window {
    geometry_of(window, kernel, [&shapes.operand(0)[1..], &shapes.result()[1..]], shapes)
}

/// The same for an image and a result whose spatial lengths begin these lists.
pub(super) fn geometry_of(
    window: &ops::Window,
    kernel: &[usize],
    [input, output]: [&[usize]; 2],
    shapes: Shapes<'_>,
) -> Window {
    let axis = |axis: usize| Axis {
        input: input[axis],
        output: output[axis],
        kernel: kernel[axis],
        stride: window.strides[axis],
        dilation: window.dilations[axis],
        before: shapes.padding(window, axis)[0],
        after: shapes.padding(window, axis)[1],
    };
    let [z, y, x] = [3, 2, 1].map(|back| kernel.len().checked_sub(back).map_or(Axis::FLAT, axis));
    Window { z, y, x }
}

impl Kernel for Pool {
    fn describe(&self) -> String {
        format!("pool {}", self.function)
    }

    fn grain(&self) -> Option<Grain> {
        Some(Grain::ANY)
    }

    fn scratch_bytes(&self, cpu: &Cpu, shapes: Shapes<'_>) -> usize {
        extents(self, shapes).scratch_bytes::<f32>(cpu)
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        scratch: &mut [u8],
        mut result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let (pool, cpu) = (extents(self, inputs.shapes), inputs.cpu);
        if result.element_type() != ElementType::F32 {
            with_type!(result.element_type(), |T| {
                pool.max::<T>(cpu, inputs.elements(0), scratch, cast_slice_mut(result.as_mut_bytes()));
            }; U8 u8, I8 i8);
        } else if self.function == Pooling::Max {
            pool.max_of_floats(cpu, inputs.floats(0)?, scratch, result.into_slice()?);
        } else {
            let counts_padding = self.function == Pooling::MeanWithPadding;
            pool.mean(cpu, counts_padding, inputs.floats(0)?, scratch, result.into_slice()?);
        }
        Ok(())
    }
}

impl Kernel for ArgPool {
    fn describe(&self) -> String {
        "pool positions".to_owned()
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        _: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        extents(&self.0, inputs.shapes).find_max(
            inputs.cpu,
            inputs.floats(0)?,
            result.into_slice()?,
        );
        Ok(())
    }
}

fn extents(op: &Pool, shapes: Shapes<'_>) -> pool::Pool {
    let channels = shapes.result()[op.kernel.len() + 1];
    pool::Pool { window: geometry(&op.window, &op.kernel, shapes), channels }
}
