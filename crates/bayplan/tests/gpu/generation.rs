//! Generating on a GPU: the CPU's tokens, and what each of them costs.

use std::sync::LazyLock;

use bayplan::Options;
use bayplan::text::{Completion, Counts, Generator, Settings};

use crate::decoders::{F16, LAYERS, llama};
use crate::models::on_gpu;
use crate::support::F32;

/// The word `wN` is the token N.
fn tokenizer() -> String {
    let words = (0..2100).map(|id| format!(r#""w{id}": {id}"#));
    format!(
        r#"{{"version": "1.0", "pre_tokenizer": {{"type": "WhitespaceSplit"}},
            "model": {{"type": "WordLevel", "unk_token": "w0", "vocab": {{{}}}}}}}"#,
        Vec::from_iter(words).join(", ")
    )
}

/// On the GPU, and on the CPU.
fn load(element: i32) -> [Generator; 2] {
    let folder = tempfile::tempdir().unwrap();
    let template = "{% for message in messages %}{{ message.content }} w1 {% endfor %}";
    std::fs::write(folder.path().join("model.onnx"), llama(element).with_domains()).unwrap();
    std::fs::write(folder.path().join("tokenizer.json"), tokenizer()).unwrap();
    std::fs::write(folder.path().join("chat_template.jinja"), template).unwrap();
    [on_gpu(), Options::new()].map(|options| Generator::load(folder.path(), &options).unwrap())
}

static FOUR_BITS: LazyLock<[Generator; 2]> = LazyLock::new(|| load(F32));

fn prompt(len: u32) -> Vec<u32> {
    (0..len).map(|at| (at * 37 + len) % 2100).collect()
}

/// The answers, which must be the CPU's, and the counts of each run after the first two tokens.
fn check([gpu, cpu]: &[Generator; 2], prompts: &[Vec<u32>], settings: &Settings) -> Vec<Counts> {
    let (mut generation, mut counts) = (gpu.start(prompts.to_vec(), settings).unwrap(), Vec::new());
    while let Some(piece) = generation.next() {
        if piece.unwrap().prompt == 0 && generation.completions()[0].tokens.len() > 2 {
            counts.push(generation.last_counts());
        }
    }
    let mut expected = cpu.start(prompts.to_vec(), settings).unwrap();
    assert_eq!(generation.completions(), expected.finish().unwrap(), "{settings:?}");
    assert_eq!((generation.cache_bytes_copied(), expected.last_counts()), (0, Counts::default()));
    counts
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_token_takes_one_submission_on_the_bindings_of_the_last() {
    for generators in [&*FOUR_BITS, &load(F16)] {
        // The keys come to be split, and the prompt takes the kernels for many rows.
        let counts = check(generators, &[prompt(122)], &Settings::new().max_tokens(12));
        assert_eq!(counts.len(), 10);
        for own in &counts {
            assert_eq!((own.submissions, own.bind_groups), (1, 0), "{own:?}");
            assert!((1..=12).contains(&own.cpu_steps), "{own:?}");
            assert!(own.uploaded_bytes > 0 && own.downloaded_bytes > 0, "{own:?}");
            assert!(own.uploaded_bytes + own.downloaded_bytes < 4096, "{own:?}");
            // The embedding, the angles and the choice of the best tokens take the rest.
            assert!((8 * LAYERS..=9 * LAYERS + 13).contains(&(own.dispatches as usize)), "{own:?}");
        }
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn draws_and_penalties_give_the_tokens_of_the_cpu() {
    let new = || Settings::new().max_tokens(8).seed(3);
    let all_scores = 2100 * 4;
    for (settings, submissions, fetches_all) in [
        (new().repetition_penalty(1.5), 1, false),
        (new().temperature(2.0).top_k(40).top_p(0.9), 1, false),
        (new().temperature(0.5).min_p(0.1), 1, false),
        (new().temperature(1.5), 1, true),
        (new().top_p(0.8).repetition_penalty(0.7), 1, true),
        // Too many tokens pass this, which only their scores can show.
        (new().temperature(4.0).min_p(0.001), 2, true),
    ] {
        for own in check(&FOUR_BITS, &[prompt(3)], &settings) {
            let found = (own.submissions, own.downloaded_bytes >= all_scores);
            assert_eq!(found, (submissions, fetches_all), "{settings:?}");
        }
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn each_prompt_of_a_ragged_batch_gets_the_tokens_of_the_cpu() {
    let counts = check(&FOUR_BITS, &[2, 100, 9].map(prompt), &Settings::new().max_tokens(6));
    assert!(counts.iter().all(|own| (own.submissions, own.bind_groups) == (1, 0)), "{counts:?}");
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_chat_rewinds_its_cache_on_the_gpu() {
    let [found, expected] = FOUR_BITS.each_ref().map(|generator| {
        let (mut chat, mut answers) = (generator.chat(), Vec::<Completion>::new());
        for (turn, text) in ["w5 w6 w7", "w8 w9", "w8 w10 w11"].into_iter().enumerate() {
            if turn == 2 {
                chat.set_messages(chat.messages()[..2].to_vec());
            }
            let answer = chat.send(text, &Settings::new().max_tokens(4)).unwrap();
            answers.extend_from_slice(answer.finish().unwrap());
            assert_eq!(answer.cache_bytes_copied(), 0);
        }
        answers
    });
    assert_eq!(found, expected);
    assert_eq!(found[2].reused_tokens, found[1].prompt_tokens - 2);
}
