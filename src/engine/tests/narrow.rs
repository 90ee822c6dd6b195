//! bf16 and int8 on the CPU.

use super::*;

fn narrow(name: &str, dtype: &str) -> Engine {
    let session = Session::new(DeviceConfig::parse("cpu", dtype).unwrap(), None, None).unwrap();
    start(open(&fixture(&format!("models/{name}"))), session)
}

#[test]
fn bits_do_not_depend_on_the_batch_or_the_tree_and_stay_near_f32() {
    for (name, language_model) in [
        ("llama", true),
        ("gemma2", true),
        ("qwen3_5-moe", true),
        ("gemma4-e2b", true),
        ("gpt-oss", true),
        ("bart", false),
        ("deberta-v3", false),
        ("modernbert", false),
    ] {
        let requests = branching(24, language_model);
        let numbers = |replies: &[ReplyResult]| {
            Vec::from_iter(
                replies.iter().flat_map(|reply| reply.as_ref().unwrap().numbers().to_vec()),
            )
        };
        let exact = numbers(&narrow(name, "f32").run("test", requests.clone()).unwrap());
        let size: f32 = exact.iter().map(|x| x.abs()).sum();
        // The fixtures' large random weights magnify rounding more than trained ones do.
        for (dtype, allowed) in [("bf16", 0.05), ("int8", 0.15)] {
            let engine = narrow(name, dtype);
            let together = engine.run("test", requests.clone()).unwrap();
            assert!(together == alone(&engine, &requests), "{name} in {dtype}");
            let error: f32 =
                numbers(&together).iter().zip(&exact).map(|(a, b)| (a - b).abs()).sum();
            assert!(0.0 < error && error < allowed * size, "{name} in {dtype}: {}", error / size);
        }
    }
}

#[test]
fn a_reply_is_the_same_alone_and_in_a_batch() {
    let generation = Generation { max_new_tokens: 70, temperature: 1.0, ..Generation::default() };
    let mut requests = branching(6, true);
    requests.iter_mut().for_each(|request| request.readout = Readout::Generate(generation.clone()));
    for (name, dtype) in [("llama", "bf16"), ("gemma2", "int8")] {
        let engine = narrow(name, dtype);
        assert_eq!(
            engine.run("test", requests.clone()).unwrap(),
            alone(&engine, &requests),
            "{name}"
        );
    }
}
