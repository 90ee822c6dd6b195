//! Batching, replicas and running out of memory must never change or lose a reply.

mod adapters;
mod narrow;
mod stages;

use std::sync::atomic::{AtomicUsize, Ordering};

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::pipeline::Runner;
use super::scheduler::Iteration;
use super::*;
use crate::cache::Cache;
use crate::load::{self, Sources};
use crate::ops::device::DeviceConfig;

fn fixture(path: &str) -> String {
    format!("{}/tests/fixtures/{path}", env!("CARGO_MANIFEST_DIR"))
}

fn open(folder: &str) -> load::Opened {
    load::open(folder, &Sources::default(), None).unwrap()
}

fn session(plain: bool, devices: usize, cache: Option<Cache>) -> Session {
    let device = DeviceConfig { plain, ..DeviceConfig::parse("cpu", "auto").unwrap()[0] };
    Session::new(vec![device; devices], cache, None).unwrap()
}

fn start(opened: load::Opened, session: Session) -> Engine {
    Engine::new(&opened.info.name, Arc::new(session), opened.spec, opened.content).unwrap()
}

fn engine(name: &str, plain: bool, replicas: usize, cache: Option<Cache>) -> Engine {
    start(open(&fixture(&format!("models/{name}"))), session(plain, replicas, cache))
}

/// Prompts that branch off one another at random places, with every kind of readout.
fn branching(count: usize, language_model: bool) -> Vec<Request> {
    let mut random = ChaCha8Rng::seed_from_u64(3);
    let mut prompts: Vec<Vec<u32>> = vec![Vec::new()];
    for _ in 0..count {
        let parent = &prompts[random.random_range(0..prompts.len())];
        let mut tokens = parent[..random.random_range(0..=parent.len())].to_vec();
        tokens.extend((0..random.random_range(2..90)).map(|_| random.random_range(5..200)));
        prompts.push(tokens);
    }
    let requests = prompts.into_iter().skip(1).enumerate().map(|(index, tokens)| {
        let readout = match index % 3 {
            0 if language_model => Readout::Logits(vec![9, 400, 17]),
            1 if language_model => Readout::LogProbs(tokens.len() / 2),
            _ => Readout::States(vec![0, tokens.len() / 2, tokens.len() - 1]),
        };
        Request::new(tokens, readout)
    });
    requests.collect()
}

fn alone(engine: &Engine, requests: &[Request]) -> Vec<ReplyResult> {
    requests.iter().flat_map(|request| engine.run("test", vec![request.clone()]).unwrap()).collect()
}

#[test]
fn a_prompt_scores_the_same_alone_in_a_batch_and_in_a_tree() {
    for (name, language_model) in [
        ("llama", true),
        ("gemma2", true),
        ("phi3", true),
        ("qwen3_5", true),
        ("qwen3_5-moe", true),
        ("gemma4-e2b", true),
        ("gemma4-moe", true),
        ("gpt-oss", true),
        ("bart", false),
        ("deberta-v3", false),
        ("modernbert", false),
    ] {
        let requests = branching(24, language_model);
        let (tuned, plain) = (engine(name, false, 1, None), engine(name, true, 1, None));
        let expected = alone(&tuned, &requests);
        // The tuned kernels give the very same bits.
        assert_eq!(tuned.run("test", requests.clone()).unwrap(), expected, "{name}");

        for (together, alone) in
            plain.run("test", requests.clone()).unwrap().iter().zip(alone(&plain, &requests))
        {
            let (together, alone) = (together.as_ref().unwrap().numbers(), alone.unwrap());
            assert_eq!(together.len(), alone.numbers().len());
            assert!(
                together.iter().zip(alone.numbers()).all(|(a, b)| (a - b).abs() < 1e-4),
                "{name}"
            );
        }
    }
}

#[test]
fn a_reply_is_the_same_alone_in_a_batch_in_pieces_and_after_preemption() {
    let mut requests = branching(9, true);
    // Two sequences that go on from one state.
    requests.push(requests[0].clone());
    for (seed, request) in (0..).zip(&mut requests) {
        request.readout = Readout::Generate(Generation {
            // Some take a second block of slots.
            max_new_tokens: [70, 3, 90][seed as usize % 3],
            stop_tokens: vec![9],
            temperature: (seed % 2) as f32,
            seed,
            ..Generation::default()
        });
    }
    for name in ["llama", "phi3", "qwen3_5-moe", "gemma4-e2b"] {
        let mut engine = engine(name, false, 1, None);
        let expected = alone(&engine, &requests);
        assert_eq!(engine.run("test", requests.clone()).unwrap(), expected, "{name}");
        for (enough, slots, sequences) in [(23, 65_536, 3), (500, 640, 256)] {
            engine.budget = Budget { enough, slots, sequences, ..engine.budget };
            engine.unload();
            assert_eq!(engine.run("test", requests.clone()).unwrap(), expected, "{name}, {slots}");
        }
    }
}

#[test]
fn generation_stores_each_reply_as_it_ends_and_loses_only_what_outgrows_memory() {
    let folder = tempfile::tempdir().unwrap();
    let cached = || engine("llama", false, 1, Some(Cache::open(folder.path()).unwrap()));
    let requests = Vec::from([(5, 2), (6, 200), (7, 4), (8, 60)].map(|(token, max_new_tokens)| {
        let generation = Generation { max_new_tokens, ..Generation::default() };
        Request::new(vec![token; 10], Readout::Generate(generation))
    }));
    let longer_than = |most: usize, message| {
        move |batch: &[Request]| batch.iter().any(|it| it.tokens.len() > most).then_some(message)
    };
    let failing = cached();
    inject(&failing, longer_than(30, "the device fell off the bus"));
    assert!(failing.run("test", requests.clone()).is_err());

    let cramped = cached();
    inject(&cramped, longer_than(100, OUT_OF_MEMORY));
    let mut replies = cramped.run("test", requests.clone()).unwrap();
    assert_eq!(cramped.work().cached, 2);
    assert!(replies.remove(1).unwrap_err().contains("even alone"));
    let others = [0, 2, 3].map(|at| requests[at].clone());
    assert_eq!(replies, alone(&engine("llama", false, 1, None), &others));
}

#[test]
fn prompts_match_transformers_alone_and_in_a_tree_that_forks_early_and_late() {
    #[derive(serde::Deserialize)]
    struct Case {
        tokens: Vec<u32>,
        log_probs: Vec<f32>,
        /// The last of them, had the delta layers lost their state at the fork, 50 tokens before.
        without_state: Option<f32>,
    }
    let (mut families, mut remembering) = (0, 0);
    let fixtures = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/models"));
    for folder in fixtures.unwrap().map(Result::unwrap) {
        let Ok(file) = std::fs::read(folder.path().join("forks.json")) else { continue };
        let cases: Vec<Case> = serde_json::from_slice(&file).unwrap();
        let name = folder.file_name().into_string().unwrap();
        let request = |case: &Case| Request::new(case.tokens.clone(), Readout::LogProbs(1));
        let requests: Vec<_> = cases.iter().map(request).collect();
        for plain in [false, true] {
            let engine = engine(&name, plain, 1, None);
            let in_tree = engine.run("test", requests.clone()).unwrap();
            assert_eq!(engine.work().tokens, 120 + 1 + 9 + 3 * 50, "{name} shares every prefix");
            let apart = alone(&engine, &requests);
            assert!(plain || in_tree == apart, "{name}");
            let mut worst = 0f32;
            for (reply, case) in in_tree.iter().chain(&apart).zip(cases.iter().cycle()) {
                let found = reply.as_ref().unwrap().numbers();
                assert_eq!(found.len(), case.log_probs.len());
                worst = found
                    .iter()
                    .zip(&case.log_probs)
                    .map(|(a, b)| (a - b).abs())
                    .fold(worst, f32::max);
            }
            println!("{name}: largest difference {worst:.1e}");
            assert!(worst < 1e-3, "{name}, plain: {plain}");
        }
        for case in &cases {
            let Some(forgetful) = case.without_state else { continue };
            assert!((forgetful - case.log_probs.last().unwrap()).abs() > 0.02, "{name} forgets");
            remembering += 1;
        }
        families += 1;
    }
    assert_eq!((families, remembering), (11, 2));
}

/// A runner that fails on the batches for which `fault` gives a message.
struct Faulty<F> {
    inner: Box<dyn Runner>,
    fault: F,
}

impl<F: Fn(&[Request]) -> Option<&'static str>> Runner for Faulty<F> {
    fn run(
        &mut self,
        requests: &[Request],
        report: &mut dyn FnMut(Step),
    ) -> crate::ops::Result<Vec<ReplyResult>> {
        match (self.fault)(requests) {
            Some(message) => Err(candle_core::Error::msg(message)),
            None => self.inner.run(requests, report),
        }
    }

    /// To `fault`, a pass of generation is a request for each sequence, as long as its keys.
    fn choose(
        &mut self,
        pass: &Iteration,
        report: &mut dyn FnMut(Step),
    ) -> crate::ops::Result<Vec<Option<u32>>> {
        let spans = pass.batch.spans.iter();
        let requests =
            spans.map(|span| Request::new(vec![0; span.key_count()], Readout::LogProbs(1)));
        match (self.fault)(&Vec::from_iter(requests)) {
            Some(message) => Err(candle_core::Error::msg(message)),
            None => self.inner.choose(pass, report),
        }
    }

    fn forget(&mut self) {
        self.inner.forget();
    }
}

fn inject(
    engine: &Engine,
    fault: impl Fn(&[Request]) -> Option<&'static str> + Clone + Send + 'static,
) {
    let faulty = |start: Start| -> Start {
        let fault = fault.clone();
        Box::new(move || Ok(Box::new(Faulty { inner: start()?, fault })))
    };
    let starts = engine.starts().into_iter().map(|lanes| lanes.into_iter().map(faulty).collect());
    *lock(&engine.replicas) =
        Some(Replicas::start(starts.collect(), engine.rules, engine.budget).unwrap());
}

const OUT_OF_MEMORY: &str = "DriverError(CUDA_ERROR_OUT_OF_MEMORY, \"out of memory\")";

#[test]
fn replicas_share_the_work_and_halve_batches_that_do_not_fit() {
    let generation = Generation { max_new_tokens: 5, ..Generation::default() };
    let mut requests = branching(60, true);
    requests
        .iter_mut()
        .step_by(5)
        .for_each(|request| request.readout = Readout::Generate(generation.clone()));
    let expected = engine("llama", false, 1, None).run("test", requests.clone()).unwrap();

    let mut replicated = engine("llama", false, 3, None);
    replicated.budget = Budget { enough: 500, most: 500, ..replicated.budget };
    // Nobody starts until all three hold a group, so each is sure to take part.
    let (gate, arrivals) = (Arc::new(std::sync::Barrier::new(3)), Arc::new(AtomicUsize::new(0)));
    inject(&replicated, move |batch| {
        if arrivals.fetch_add(1, Ordering::SeqCst) < 3 {
            gate.wait();
        }
        (batch.len() > 2).then_some(OUT_OF_MEMORY)
    });
    assert_eq!(replicated.run("test", requests).unwrap(), expected);
    assert_eq!(replicated.session.work().computed, 60);
    assert!(replicated.session.warnings()[0].contains("smaller batches"));
}

#[test]
fn a_request_that_cannot_fit_alone_is_the_only_one_lost() {
    let engine = engine("llama", false, 2, None);
    inject(&engine, |batch| {
        batch.iter().any(|request| request.tokens.len() > 100).then_some(OUT_OF_MEMORY)
    });
    let requests = [5, 200, 9].map(|len| Request::new(vec![7; len], Readout::Logits(vec![1])));
    let replies = engine.run("test", requests.into()).unwrap();
    assert!(replies[0].is_ok() && replies[2].is_ok());
    assert!(replies[1].as_ref().unwrap_err().contains("even alone"));
}

#[test]
fn a_failed_run_keeps_its_finished_batches() {
    let folder = tempfile::tempdir().unwrap();
    let cached = || engine("llama", false, 1, Some(Cache::open(folder.path()).unwrap()));
    let requests = branching(30, true);

    let mut failing = cached();
    failing.budget.most = 300;
    let batches = Arc::new(AtomicUsize::new(0));
    inject(&failing, move |_| {
        (batches.fetch_add(1, Ordering::SeqCst) == 2).then_some("the device fell off the bus")
    });
    assert!(
        failing.run("test", requests.clone()).unwrap_err().to_string().contains("fell off the bus")
    );
    let finished = failing.session.work().computed;
    assert!((1..30).contains(&finished));

    let resumed = cached();
    assert_eq!(
        resumed.run("test", requests.clone()).unwrap(),
        alone(&engine("llama", false, 1, None), &requests)
    );
    let work = *resumed.session.work();
    assert_eq!((work.cached, work.computed), (finished, 30 - finished));
}

#[test]
fn a_model_too_large_for_memory_is_refused_before_it_loads() {
    let (opened, mut session) = (open(&fixture("models/llama")), session(false, 1, None));
    session.free_memory = vec![Some(100_000)];
    let refusal =
        Engine::new("llama", Arc::new(session), opened.spec, opened.content).err().unwrap();
    assert_eq!(refusal.exit_code(), 2);
    assert!(refusal.to_string().contains("its weights need"));
}
