//! Fourier transforms of `f32`.

use bayplan_graph::{Invalid, ops};
use bayplan_kernels::Cpu;
use bayplan_kernels::fourier::Fourier;
use bayplan_tensor::TensorViewMut;

use super::{Inputs, Kernel, Shapes};

fn extents(shapes: Shapes<'_>) -> Fourier {
    let shape = shapes.result();
    Fourier { len: shape[shape.len() - 2], signals: shape[..shape.len() - 2].iter().product() }
}

impl Kernel for ops::Fourier {
    fn describe(&self) -> String {
        "fourier".to_owned()
    }

    fn scratch_bytes(&self, cpu: &Cpu, shapes: Shapes<'_>) -> usize {
        extents(shapes).scratch_bytes(cpu)
    }

    fn run(
        &self,
        inputs: &Inputs<'_>,
        scratch: &mut [u8],
        result: TensorViewMut<'_>,
    ) -> Result<(), Invalid> {
        let fourier = extents(inputs.shapes);
        if !Self::accepts(fourier.len) {
            return inputs.run_reference(*self, result);
        }
        let spectra = result.into_slice::<f32>()?.as_chunks_mut().0;
        fourier.run(inputs.cpu, inputs.elements(1), inputs.elements(0), scratch, spectra);
        Ok(())
    }
}
