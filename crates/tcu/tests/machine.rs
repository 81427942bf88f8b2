//! The instructions, numbers and hazards, against what is known of the hardware.

mod support;

use bayplan_tcu::files::{Manifest, format_csv, parse_csv};
use bayplan_tcu::{
    Address, Architecture, DataType, Emulator, Encoding, Instruction, Route, Simd, SimdOp, Store,
};
use support::URAM;

const PAIR: Architecture = Architecture { array_size: 2, local_depth: 64, ..URAM };

fn load(start: usize, count: usize) -> Instruction {
    Instruction::LoadWeights { source: Some(start.into()), count }
}

fn multiply(local: usize, sum: usize, accumulate: bool) -> Instruction {
    Instruction::MatMul { source: Some(local.into()), sums: sum.into(), count: 1, accumulate }
}

fn transfer(route: Route, local: usize, other: usize, count: usize) -> Instruction {
    Instruction::DataMove { route, local: local.into(), other: other.into(), count }
}

#[test]
fn instructions_have_the_bytes_of_tensils_own() {
    let examples = [
        ("73 4d 00 00 00 00 ff 03 20", "DataMove     local[19827] = dram0[0], 1024 vectors"),
        ("00 00 00 20 00 00 00 00 30", "LoadWeights  local[0], 33 vectors"),
        ("74 49 02 00 00 40 0f 00 11", "MatMul       acc[0::4] += local[18804::4], 16 vectors"),
        ("00 00 00 00 00 00 09 00 40", "SIMD         r1 = Zero"),
        ("00 04 00 00 00 00 7a 00 43", "SIMD         acc[1024] = Max(acc[0], r1)"),
    ];
    for (hex, text) in examples {
        let bytes: Vec<_> = hex.split(' ').map(|it| u8::from_str_radix(it, 16).unwrap()).collect();
        let decoded = Encoding::of(&URAM).decode(&bytes).unwrap();
        assert_eq!(decoded[0].to_string(), text);
        assert_eq!(Encoding::of(&URAM).encode(&decoded), bytes);
    }
}

#[test]
fn any_bytes_run_or_are_refused_by_their_instructions_number() {
    let (mut rng, mut ran) = (fastrand::Rng::with_seed(0), 0);
    for _ in 0..20_000 {
        let mut bytes = [0; 9].map(|_| if rng.bool() { 0 } else { rng.u8(..) >> rng.u8(..8) });
        bytes[8] = rng.u8(..0x50);
        let encoding = Encoding::of(&PAIR);
        let outcome = encoding.decode(&bytes[9 - encoding.instruction_bytes()..]);
        match outcome.and_then(|program| Emulator::new(PAIR, None).run(&program)) {
            Ok(_) => ran += 1,
            Err(cause) => assert!(cause.0.starts_with("instruction 0"), "{cause}"),
        }
    }
    assert!(ran > 500, "{ran}");
}

#[test]
fn each_product_is_rounded_to_even_and_saturated_in_every_type() {
    let known = [[1, 128, 0, 0], [1, 128, 1, 2], [3, 128, 0, 2], [-3, 128, 0, -2]];
    let at_the_ends = [[32767, 512, -32768, 32766], [32767, 512, 0, 32767]];
    let through_array = |data_type, x, w, z| {
        let mut emulator = Emulator::new(Architecture { data_type, ..PAIR }, None);
        emulator.write(Store::Local, 0, &[z, 0, w, 0, 0, 0, x, 0]).unwrap();
        let report = emulator.run(&[load(0, 3), multiply(3, 0, false)]).unwrap();
        (emulator.read(Store::Accumulators, 0, 1).unwrap()[0], report.saturations)
    };
    for [x, w, z, expected] in known.into_iter().chain(at_the_ends) {
        assert_eq!(through_array(DataType::Fp16Bp8, x, w, z).0, expected);
    }

    let mut rng = fastrand::Rng::with_seed(0);
    use DataType::{Fp8Bp4, Fp16Bp8, Fp18Bp10, Fp32Bp16};
    for (ty, bits, fraction) in
        [(Fp8Bp4, 8, 4), (Fp16Bp8, 16, 8), (Fp18Bp10, 18, 10), (Fp32Bp16, 32, 16)]
    {
        for _ in 0..500 {
            let [x, w, z] = [0; 3].map(|_| rng.i32(..) >> rng.u32(32 - bits..32));
            let exact = i128::from(x) * i128::from(w) + (i128::from(z) << fraction);
            let (below, twice_rest) =
                (exact.div_euclid(1 << fraction), 2 * exact.rem_euclid(1 << fraction));
            let rounded = below
                + i128::from(
                    twice_rest > 1 << fraction || (twice_rest == 1 << fraction && below % 2 != 0),
                );
            let expected = rounded.clamp(-1 << (bits - 1), (1 << (bits - 1)) - 1);
            assert_eq!(through_array(ty, x, w, z), (expected as i32, (expected != rounded).into()));
        }
    }
    // Fused, this would keep the product's last bit.
    let [x, z] =
        [1.0 + f32::EPSILON, -1.0 - 2.0 * f32::EPSILON].map(|it| DataType::Float32.raw(it));
    assert_eq!(through_array(DataType::Float32, x, x, z), (0, 0));
}

#[test]
fn files_hold_each_type_as_tensil_does() {
    let cases: [(_, &[u8]); 5] = [
        (DataType::Fp8Bp4, &[0xe8]),
        (DataType::Fp16Bp8, &[0x80, 0xfe]),
        (DataType::Fp18Bp10, &[0x00, 0xfa, 0x03, 0x00]),
        (DataType::Fp32Bp16, &[0x00, 0x80, 0xfe, 0xff]),
        (DataType::Float32, &[0xbf, 0xc0, 0x00, 0x00]),
    ];
    for (ty, bytes) in cases {
        assert_eq!(ty.encode(&[ty.raw(-1.5)]), bytes);
        assert_eq!(ty.value(ty.decode(bytes)[0]), -1.5);
    }
}

#[test]
fn the_simd_unit_has_all_fifteen_operations() {
    use SimdOp::*;
    let expected = [
        (Zero, [0.0, 0.0]),
        (Move, [-128.0, 0.0]),
        (Not, [0.0, 1.0]),
        (And, [1.0, 0.0]),
        (Or, [1.0, 0.0]),
        (Increment, [-127.0, 1.0]),
        (Decrement, [-128.0, -1.0]),
        (Add, [-127.5, 0.0]),
        (Subtract, [-128.0, 0.0]),
        (Multiply, [-64.0, 0.0]),
        (Abs, [-128.0, 0.0]),
        (GreaterThan, [0.0, 0.0]),
        (GreaterThanEqual, [0.0, 1.0]),
        (Min, [-128.0, 0.0]),
        (Max, [0.5, 0.0]),
    ];
    for (op, expected) in expected {
        let mut emulator = Emulator::new(PAIR, None);
        emulator.write(Store::Accumulators, 0, &[-32768, 0, 128, 0]).unwrap();
        let keep = Simd { op: Move, read: Some(1), dest: 1, ..Simd::default() };
        let read = (op != Zero).then_some(0);
        let apply = Simd { op, read, right: 1, write: Some(2), ..Simd::default() };
        assert!(emulator.run(&[keep, apply].map(Instruction::Simd)).unwrap().findings.is_empty());
        let found = emulator.read(Store::Accumulators, 2, 1).unwrap();
        assert_eq!([found[0], found[1]].map(|raw| PAIR.data_type.value(raw)), expected, "{op:?}");
    }
}

#[test]
fn hazards_are_reported_exactly_where_the_hardware_has_them() {
    let (set, add) = (multiply(0, 0, false), multiply(0, 0, true));
    let look =
        Instruction::Simd(Simd { op: SimdOp::Move, read: Some(1), dest: 1, ..Simd::default() });
    let zero = Instruction::Simd(Simd { op: SimdOp::Zero, dest: 1, ..Simd::default() });
    let unread = Instruction::Simd(Simd { op: SimdOp::Move, left: 1, dest: 1, ..Simd::default() });
    let zero_rows = Instruction::LoadWeights { source: None, count: 8 };
    let cases: [(&[_], _); 12] = [
        (&[set, add], 0),
        (&[add, add], 1),
        (&[set, set, add], 1),
        (&[add, transfer(Route::OntoAccumulators, 0, 0, 1)], 1),
        (&[transfer(Route::OntoAccumulators, 0, 0, 2); 2], 0),
        (&[add, look, add], 0),
        (&[add, load(0, 4), add], 0),
        (&[add, load(0, 3), add], 1),
        (&[add, zero_rows, zero, Instruction::NoOp, transfer(Route::ToDram0, 0, 0, 4), add], 1),
        (&[set, look, add, load(0, 4), add], 1),
        (&[set, look, load(0, 4), add, load(0, 4), add], 0),
        (&[zero, unread], 1),
    ];
    for (index, (program, hazards)) in cases.into_iter().enumerate() {
        let mut emulator = Emulator::new(PAIR, None);
        emulator.write(Store::Local, 0, &[1; 16]).unwrap();
        emulator.write(Store::Accumulators, 0, &[1; 16]).unwrap();
        let report = emulator.run(&[&[load(0, 3)], program].concat()).unwrap();
        assert_eq!((report.hazards, report.unwritten_reads), (hazards, 0), "case {index}");
    }
}

#[test]
fn only_a_clamp_saturates_uncounted() {
    let add = |local, sum| transfer(Route::OntoAccumulators, local, sum, 2);
    let fetch = transfer(Route::FromDram0, 8, 0, 1);
    let cases: [(&[_], _); 6] = [
        (&[add(0, 0), add(2, 0)], 0),
        (&[add(0, 0), add(0, 0)], 5),
        (&[add(0, 0), fetch, add(2, 0)], 0),
        (&[add(0, 0)], 2),
        (&[add(0, 0), add(2, 2)], 2),
        (&[add(4, 0), add(2, 0)], 2),
    ];
    for (index, (program, saturations)) in cases.into_iter().enumerate() {
        let mut emulator = Emulator::new(PAIR, None);
        let addends = [[32767; 4], [-32767; 4], [32767, 32767, 32767, 32766]];
        emulator.write(Store::Local, 0, addends.as_flattened()).unwrap();
        emulator.write(Store::Accumulators, 0, &[5, -5, -32768, 32767]).unwrap();
        assert_eq!(emulator.run(program).unwrap().saturations, saturations, "case {index}");
        if saturations == 0 {
            assert_eq!(emulator.read(Store::Accumulators, 0, 2).unwrap(), [0, -5, -32768, 0]);
        }
    }
}

#[test]
fn unwritten_memory_and_wild_addresses_are_named() {
    let mut emulator = Emulator::new(PAIR, Some(1));
    let report = emulator.run(&[
        Instruction::NoOp,
        transfer(Route::FromDram1, 0, 7, 1),
        multiply(0, 0, false),
    ]);
    let texts: Vec<_> = report.unwrap().findings.iter().map(ToString::to_string).collect();
    assert!(texts[0].starts_with("instruction 1") && texts[0].contains("reads dram1[7]"));
    assert!(texts[1].starts_with("instruction 2") && texts[1].contains("a row of the array"));
    assert_ne!(emulator.read(Store::Local, 0, 1).unwrap(), [0, 0]);

    let local = Address { start: 0, shift: 5 };
    let wild = Instruction::DataMove { route: Route::FromDram0, local, other: 0.into(), count: 3 };
    assert!(emulator.run(&[wild]).unwrap_err().0.contains("local[64] is out of range"));
}

#[test]
fn a_bad_architecture_or_manifest_names_the_key() {
    let json = serde_json::to_string(&URAM).unwrap();
    assert_eq!(Architecture::parse(format!("\u{feff}{json}").as_bytes()), Ok(URAM));
    for (old, new, key) in [
        ("\"array_size\":32", "\"array_size\":0", "array_size"),
        ("\"array_size\":32", "\"array_size\":\"32\"", "array_size"),
        ("\"local_depth\":49152,", "", "local_depth"),
        ("\"stride1_depth\":8", "\"stride1_depth\":-1", "stride1_depth"),
        ("FP16BP8", "FP16", "data_type"),
        ("threads\":1", "threads\":2", "number_of_threads"),
    ] {
        let cause = Architecture::parse(json.replace(old, new).as_bytes()).unwrap_err();
        assert!(cause.0.contains(key), "{cause}");
    }
    let manifest = |input: &str| {
        let rest = r#""name":"","prog":{"file_name":"","size":0},"consts":[],"outputs":[]"#;
        Manifest::parse(format!(r#"{{{rest},"arch":{json},"inputs":[{input}]}}"#).as_bytes())
    };
    assert!(!manifest(r#"{"name":"x","base":0,"size":1}"#).unwrap().load_consts_to_local);
    for bad in [r#"{"name":"x","base":2097152,"size":1}"#, r#"{"name":"x","base":0}"#] {
        assert!(manifest(bad).unwrap_err().0.contains("inputs[0]"));
    }
}

#[test]
fn a_csv_from_a_spreadsheet_reads_like_a_clean_one() {
    let clean = format_csv(&[1.5, -2.0, 0.25, 1e-5], 2);
    assert_eq!(clean, "1.5,-2.0\r\n0.25,1e-5\r\n");
    let utf16: Vec<_> =
        "\u{feff}1.5\t-2\r\n0.25\t1E-05".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for text in [
        clean.as_bytes(),
        "\u{feff}1,5;-2\r\n;\r\n0,25;1,00E-05;;\r\n".as_bytes(),
        b"\"1,5\",\"-2\"\r\r\"0,25\", 1e-5 ,\r,,\r",
        b"sep=,\n1.5,-2\t\n0.25,0.00001\n",
        &utf16,
    ] {
        assert_eq!(parse_csv(text, 2), Ok(vec![1.5, -2.0, 0.25, 1e-5]));
    }
    for (text, place) in [
        ("1,2\r\n\r\n3,x\r\n", "line 3, column 2"),
        ("1,2\n1,5,2,5\n", "line 2 has 4"),
        ("0.5,\"1,000\"", "`1,000`"),
    ] {
        let cause = parse_csv(text.as_bytes(), 2).unwrap_err();
        assert!(cause.0.contains(place), "{cause}");
    }
}
