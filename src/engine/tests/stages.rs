//! A model that is split by layers must give the bits of one device.

use std::sync::Barrier;

use candle_core::Device;

use super::super::stage::{Pass, Stage};
use super::*;
use crate::nn::{HeadKind, VisionInput};
use crate::ops;

/// On one device for each stage, the later of which begin with the layers `cuts`.
fn split(opened: load::Opened, plain: bool, cuts: &[usize]) -> Engine {
    let mut engine = start(opened, session(plain, cuts.len() + 1, None));
    let edges = [&[0], cuts, &[engine.spec.depth]].concat();
    let first = &engine.copies[0][0];
    let stage = |edges: &[usize]| Placement { layers: edges[0]..edges[1], ..first.clone() };
    engine.copies = vec![edges.windows(2).map(stage).collect()];
    // Several batches, so that some are in flight together.
    engine.budget = Budget { enough: 150, most: 150, ..engine.budget };
    engine
}

/// Holds every split into two or three stages against one device. Gives how many there are of each.
fn check_splits(open: impl Fn() -> load::Opened, plain: bool, requests: &[Request]) -> [usize; 2] {
    let whole = split(open(), plain, &[]);
    let expected = whole.run("test", requests.into()).unwrap();
    assert!(expected.iter().all(Result::is_ok), "{}: {expected:?}", whole.name);
    let cuts = Vec::from_iter((1..whole.spec.depth).filter(|&at| whole.spec.can_split_before(at)));
    let pairs =
        cuts.iter().flat_map(|&a| cuts.iter().filter(move |&&b| a < b).map(move |&b| vec![a, b]));
    let mut counts = [0; 2];
    for cuts in cuts.iter().map(|&cut| vec![cut]).chain(pairs) {
        let engine = split(open(), plain, &cuts);
        assert!(
            engine.run("test", requests.into()).unwrap() == expected,
            "{} at {cuts:?}",
            engine.name
        );
        // Lanes that generate cannot share a prefix.
        let generates = requests.iter().any(|request| request.generation().is_some());
        assert!(generates || engine.work() == whole.work());
        counts[cuts.len() - 1] += 1;
    }
    counts
}

fn generating(mut request: Request) -> Request {
    let generation = Generation { max_new_tokens: 6, temperature: 1.0, ..Generation::default() };
    request.readout = Readout::Generate(generation);
    request
}

#[test]
fn every_family_scores_and_generates_alike_in_two_and_three_stages() {
    let mut counts = HashMap::new();
    for folder in std::fs::read_dir(fixture("models")).unwrap() {
        let name = folder.unwrap().file_name().into_string().unwrap();
        let open = || open(&fixture(&format!("models/{name}")));
        let head = open().spec.head;
        let mut requests = branching(9, head == HeadKind::LanguageModel);
        for request in requests.iter_mut().skip(5) {
            match head {
                HeadKind::LanguageModel => *request = generating(request.clone()),
                HeadKind::Absent => {}
                _ => request.readout = Readout::Head(vec![0, request.tokens.len() - 1]),
            }
        }
        let context = open().spec.architecture.context;
        requests.retain(|request| request.tokens.len() + 6 < context);
        check_splits(open, true, &requests);
        counts.insert(name.clone(), check_splits(open, false, &requests));
    }
    assert_eq!(
        [counts["qwen3_5"], counts["modernbert"], counts["llama-reward"]],
        [[3, 3], [2, 1], [1, 0]]
    );
    // Of its six layers, the last three read the keys of the second and third.
    assert_eq!(counts["gemma4-e2b"], [1, 0]);
}

#[test]
fn a_model_that_ends_early_is_split_within_its_depth() {
    let shortened = |name: &str| {
        let mut opened = open(&fixture(name));
        opened.spec.depth = 3;
        opened
    };
    for name in ["models/olmo3", "models/gemma4-e2b"] {
        assert_eq!(check_splits(|| shortened(name), false, &branching(6, false)), [2, 1]);
    }
}

#[test]
fn frames_are_read_by_the_first_stage_and_placed_by_all() {
    for name in ["media/idefics3", "media/qwen2.5-vl"] {
        let opened = open(&fixture(name));
        let vision = opened.spec.architecture.vision.as_ref().unwrap();
        let size = vision.frame_size([60, 40], 1);
        let (count, token) = (vision.grid(size).iter().product::<usize>(), vision.image_token);
        let input = HashedVisionInput::new(VisionInput {
            frames: vec![(0..size[0] * size[1] * 3).map(|at| (at * at / 7) as u8).collect()],
            size,
            scaling: opened.pixels.unwrap(),
            seconds_per_frame: 1.0,
            token,
            positions: 1..1 + count,
        });
        let tokens = [vec![7], vec![token; count], vec![8, 9]].concat();
        let request = Request {
            vision_input: Some(input),
            ..Request::new(tokens, Readout::Logits(vec![9, 17]))
        };
        let requests = [generating(request.clone()), request];
        assert_eq!(check_splits(|| open(&fixture(name)), false, &requests), [1, 0]);
    }
}

#[test]
fn barts_decoder_follows_the_last_of_its_encoders_layers() {
    // The fixture's encoder has one layer, which is repeated here.
    let (from, folder) = (fixture("models/bart"), tempfile::tempdir().unwrap());
    for file in std::fs::read_dir(&from).unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    let [weights, config] =
        ["model.safetensors", "config.json"].map(|name| folder.path().join(name));
    let mut tensors = candle_core::safetensors::load(&weights, &Device::Cpu).unwrap();
    let repeated = tensors.clone().into_iter();
    tensors.extend(
        repeated
            .map(|(name, tensor)| (name.replace("encoder.layers.0", "encoder.layers.1"), tensor)),
    );
    candle_core::safetensors::save(&tensors, &weights).unwrap();
    let text = std::fs::read_to_string(&config).unwrap();
    std::fs::write(&config, text.replace(r#""encoder_layers": 1"#, r#""encoder_layers": 2"#))
        .unwrap();
    let folder = folder.path().to_str().unwrap();
    assert_eq!(check_splits(|| open(folder), false, &branching(4, false)), [1, 0]);
}

#[test]
fn free_memory_decides_the_split_and_each_stage_holds_only_its_part() {
    let device = DeviceConfig::parse("cpu", "auto").unwrap()[0];
    let on = |count: usize, share: f64| {
        let opened = open(&fixture("models/olmo3"));
        let whole = opened.spec.footprint(device, 0..4).unwrap().total();
        let mut session = session(false, count, None);
        session.free_memory = vec![Some((whole as f64 * share) as u64); count];
        Engine::new("olmo3", Arc::new(session), opened.spec, opened.content)
    };
    let stages =
        |count, share| Vec::from_iter(on(count, share).unwrap().copies.iter().map(Vec::len));
    assert_eq!([stages(2, 2.0), stages(5, 0.9)], [[1, 1], [2, 2]]);
    let refusal = on(8, 0.2).err().unwrap().to_string();
    assert!(
        refusal.contains("no split by layers fits") && refusal.contains("quantised"),
        "{refusal}"
    );

    let requests = branching(30, true);
    let expected = engine("olmo3", false, 1, None).run("test", requests.clone()).unwrap();
    assert!(on(4, 0.9).unwrap().run("test", requests).unwrap() == expected);
}

/// A stage on which `before` is called with each pass.
struct Watched<F>(Box<dyn Stage>, F);

impl<F: FnMut(&Pass<'_>) -> ops::Result<()> + Send> Stage for Watched<F> {
    fn hand_on(&mut self, pass: &mut Pass<'_>) -> ops::Result<()> {
        self.1(pass).and_then(|()| self.0.hand_on(pass))
    }

    fn read(
        &mut self,
        pass: Pass<'_>,
        requests: &[Request],
        reads: &[Vec<u32>],
    ) -> ops::Result<Vec<Vec<f32>>> {
        self.1(&pass).and_then(|()| self.0.read(pass, requests, reads))
    }

    fn choose(&mut self, pass: Pass<'_>, draws: &[ops::Draw]) -> ops::Result<Vec<Option<u32>>> {
        self.1(&pass).and_then(|()| self.0.choose(pass, draws))
    }

    fn forget(&mut self, lane: usize) {
        self.0.forget(lane);
    }
}

/// Three stages, each of which calls `before` with its index, its passes so far, and the next.
fn watched(
    before: impl Fn(usize, usize, &Pass<'_>) -> ops::Result<()> + Clone + Send + 'static,
) -> Engine {
    let engine = split(open(&fixture("models/qwen3_5")), false, &[1, 3]);
    let pipeline = Pipeline::new(3, engine.spec.depth, engine.rules);
    let lane = |(index, Placement { device, layers, .. })| -> Start {
        let stage = DeviceConfig::open(device).unwrap().run(Loader(&engine.spec, layers)).unwrap();
        let (before, mut passes) = (before.clone(), 0);
        let watched = Watched(stage, move |pass: &Pass<'_>| {
            passes += 1;
            before(index, passes - 1, pass)
        });
        let lane = Arc::clone(&pipeline).lane(index, Box::new(watched));
        Box::new(|| Ok(Box::new(lane)))
    };
    let lanes = engine.copies[0].iter().cloned().enumerate().map(lane).collect();
    *lock(&engine.replicas) =
        Some(Replicas::start(vec![lanes], engine.rules, engine.budget).unwrap());
    engine
}

#[test]
fn all_stages_work_at_once() {
    // This returns only if the first three batches are each in another stage at the same time.
    let (gate, met) = (Arc::new(Barrier::new(3)), Arc::new(AtomicUsize::new(0)));
    let counted = Arc::clone(&met);
    let engine = watched(move |stage, passes, _| {
        if stage + passes == 2 {
            gate.wait();
            counted.fetch_add(1, Ordering::SeqCst);
        }
        Ok(())
    });
    engine.run("test", branching(30, true)).unwrap();
    assert_eq!(met.load(Ordering::SeqCst), 3);
}

#[test]
fn a_stage_that_runs_out_of_memory_loses_only_what_cannot_fit_alone() {
    let mut requests = branching(30, true);
    requests.iter_mut().step_by(3).for_each(|request| *request = generating(request.clone()));
    let expected = engine("qwen3_5", false, 1, None).run("test", requests.clone()).unwrap();
    // A prompt to generate from is read in pieces.
    let fits = |request: &Request| request.tokens.len() <= 100 || request.generation().is_some();
    let fits = Vec::from_iter(requests.iter().map(fits));
    assert!(fits.contains(&true) && fits.contains(&false));
    for tight in 0..3 {
        let engine = watched(move |stage, _, pass| {
            let long = pass.batch.tokens.len() > 100;
            if stage == tight && (long || pass.batch.spans.len() > 2) {
                candle_core::bail!("{OUT_OF_MEMORY}");
            }
            Ok(())
        });
        let replies = engine.run("test", requests.clone()).unwrap();
        for ((reply, expected), fits) in replies.iter().zip(&expected).zip(&fits) {
            assert!(if *fits {
                reply == expected
            } else {
                reply.as_ref().unwrap_err().contains("even alone")
            });
        }
        assert!(engine.session.warnings()[0].contains("smaller batches"));
    }
}

#[test]
fn a_failure_of_cublas_is_retried_in_smaller_batches_but_never_taken_for_a_large_request() {
    let failing_above = |spans: usize| {
        watched(move |_, _, pass| match pass.batch.spans.len() > spans {
            true => candle_core::bail!("CublasError(CUBLAS_STATUS_EXECUTION_FAILED)"),
            false => Ok(()),
        })
    };
    let scoring = branching(6, true);
    for requests in [Vec::from_iter(scoring.iter().cloned().map(generating)), scoring] {
        let expected = engine("qwen3_5", false, 1, None).run("test", requests.clone()).unwrap();
        assert!(failing_above(1).run("test", requests.clone()).unwrap() == expected);
        let failure = failing_above(0).run("test", requests).unwrap_err();
        assert!(failure.to_string().contains("CUBLAS_STATUS_EXECUTION_FAILED"));
    }
}
