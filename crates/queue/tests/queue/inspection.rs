//! The record, and the files made from it.

use bayplan_queue::*;

use crate::support::*;

const AWKWARD: &str = "a \"b\" \\N &amp;\n</script>";

fn stencil(options: Options) -> Record {
    let mut queue = Queue::new(&options.devices(3).record(true)).unwrap();
    let [from, to] = [AWKWARD, "to"].map(|name| queue.buffer::<f32, 1>(name, [9]).unwrap());
    queue.kernel(AWKWARD, [9]).run(from.discard_write(Mapper::one_to_one()), |_, _| ()).unwrap();
    let accesses = (from.read(Mapper::neighborhood([1])), to.discard_write(Mapper::one_to_one()));
    queue.kernel("read", [9]).run(accesses, |_, _| ()).unwrap();
    queue.wait().unwrap();
    queue.record().unwrap()
}

#[test]
fn a_chunk_waits_only_for_its_neighbours() {
    let record = stencil(exact(Lookahead::Auto));
    let graph = record.instructions();
    let kernels = Vec::from_iter(graph.of_kind(InstructionKind::Kernel));
    let (writes, reads) = kernels.split_at(3);
    let waits = |read| Vec::from_iter(writes.iter().map(|write| graph.precedes(write, read)));
    assert_eq!(waits(reads[0]), [true, true, false]);
    assert_eq!(waits(reads[1]), [true, true, true]);
    assert_eq!(waits(reads[2]), [false, true, true]);
    assert!(!graph.precedes(reads[0], reads[1]) && !graph.precedes(reads[1], writes[1]));
    assert!(writes[1].time().unwrap().end <= reads[0].time().unwrap().start);
    let copies = graph
        .of_kind(InstructionKind::Copy)
        .map(|it| (it.memory().unwrap(), it.boxes()[0][0].start));
    let mut copies = Vec::from_iter(copies);
    copies.sort_by_key(|&(_, element)| element);
    assert_eq!(
        copies,
        [(1, 2), (0, 3), (2, 5), (1, 6)].map(|(device, at)| (Memory::Device(device), at))
    );
}

#[test]
fn tasks_depend_on_each_other_by_element() {
    let mut queue = recorded(defaults(), 1);
    let buffer = queue.buffer::<f32, 1>("line", [4]).unwrap();
    touch(&mut queue, buffer.discard_write(Mapper::fixed(0..2)));
    touch(&mut queue, buffer.discard_write(Mapper::fixed(2..4)));
    touch(&mut queue, buffer.read(Mapper::fixed(0..1)));
    touch(&mut queue, buffer.read(Mapper::fixed(0..3)));
    touch(&mut queue, buffer.discard_write(Mapper::fixed(1..2)));
    let record = queue.record().unwrap();
    let expected: [&[usize]; 6] = [&[], &[0], &[0], &[1], &[1, 2], &[1, 4]];
    assert_eq!(Vec::from_iter(record.tasks().entries().iter().map(Entry::dependencies)), expected);
}

#[test]
fn names_stay_text_in_the_graphs() {
    let record = stencil(defaults());
    let expected = r#"digraph {
  node [shape=box];
  0 [label="0: Epoch"];
  1 [label="1: Kernel a \"b\" \\N &amp;amp; </script>\n[0..9]"];
  0 -> 1;
  2 [label="2: Kernel read\n[0..9]"];
  1 -> 2;
  3 [label="3: Epoch"];
  2 -> 3;
}
"#;
    assert_eq!(record.tasks().to_dot(), expected);
    for dot in [record.commands().to_dot(), record.instructions().to_dot()] {
        assert!(dot.contains(r#"a \"b\" \\N"#) && !dot.contains(AWKWARD));
    }
}

#[test]
fn the_trace_has_each_kernel_on_its_devices_thread() {
    let folder = tempfile::tempdir().unwrap();
    let (record, path) = (stencil(defaults().threads(1)), folder.path().join("trace.json"));
    record.write_trace(&path).unwrap();
    let trace: serde_json::Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let lanes = events
        .iter()
        .filter(|it| it["cat"] == "Kernel" && it["args"]["task"] == AWKWARD)
        .map(|kernel| {
            let thread = events.iter().find(|it| it["ph"] == "M" && it["tid"] == kernel["tid"]);
            thread.unwrap()["args"]["name"].as_str().unwrap()
        });
    assert_eq!(Vec::from_iter(lanes), ["device 0 lane 0", "device 1 lane 0", "device 2 lane 0"]);
    assert_fails(record.write_trace(folder.path().join("no/such")), ErrorKind::Io, &["no/such"]);
}
