//! Compiles the digit classifier once, and classifies each sample image on a thread of its own.
//!
//! Run it with `cargo run --release --example many_threads`.

use bayplan::{Function, Model, Options, Result, TensorViewMut, files};

const DIGITS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits");

fn main() -> Result<()> {
    // The callers already fill the cores, so each run gets one thread.
    let function =
        &Model::load(format!("{DIGITS}/digits.onnx"))?.compile(&Options::new().threads(1))?;
    std::thread::scope(|scope| {
        let callers: Vec<_> =
            (0..10).map(|digit| scope.spawn(move || classify(function, digit))).collect();
        callers.into_iter().try_for_each(|caller| caller.join().expect("a caller panicked"))
    })
}

fn classify(function: &Function, digit: usize) -> Result<()> {
    let image = files::read_input(format!("{DIGITS}/{digit}.png"), &function.inputs()[0])?;
    let mut scores = [0_f32; 10];
    function.run_into(
        &mut function.context(),
        [("image", image.view())],
        [("probabilities", TensorViewMut::new(&[1, 10], &mut scores)?)],
    )?;
    let best = (0..10).max_by(|&a, &b| scores[a].total_cmp(&scores[b])).unwrap_or(0);
    println!("{digit}.png is a {best} ({:.0}%)", 100.0 * scores[best]);
    Ok(())
}
