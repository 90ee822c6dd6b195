//! `claims` on real pictures, video and speech, from Debian's python3-skimage, python3-imageio and
//! pocketsphinx-testdata.

use std::path::Path;
use std::process::Command;

use serde_json::{Map, Value, json};

use crate::real_models::auc;
use crate::support::*;

const SAMPLES: &str = "/usr/lib/python3/dist-packages";
const BIRD: &str = "/usr/lib/python3/dist-packages/imageio/resources/images/cockatoo.mp4";
const SPEECH: &str =
    "/usr/share/pocketsphinx/test/data/librivox/sense_and_sensibility_01_austen_64kb-0920.wav";
const CLAIMS: &str = "claims --predictions s.json --references r.json --against collection \
    --media media --metrics info --max-frames 4 --out out";

/// A sandbox with a topic for each source, and that source's claims.
fn sandbox_for(topics: &[(&str, Vec<Value>)]) -> Sandbox {
    let sandbox = Sandbox::new();
    let keyed = |topic: &dyn Fn(&str, &[Value]) -> Value| {
        let entries = topics.iter().map(|(id, claims)| ((*id).to_owned(), topic(id, claims)));
        Value::Object(entries.collect::<Map<_, _>>()).to_string()
    };
    sandbox.write(
        "s.json",
        &keyed(&|id, claims| json!({"sentences": ["."], "claims": [claims], "citations": [[id]]})),
    );
    sandbox.write(
        "r.json",
        &keyed(&|id, _| json!({"article": "", "videos": [id], "claims_to_supporting_videos": {}})),
    );
    std::fs::create_dir(sandbox.path("media")).unwrap();
    sandbox
}

fn finding(sandbox: &Sandbox, topic: &str, claim: &Value) -> Value {
    let is_wanted = |row: &Value| row["topic"] == topic && row["claim"] == *claim;
    sandbox.read_rows("out/claims.jsonl").into_iter().find(is_wanted).unwrap()
}

#[test]
#[ignore = "downloads models; needs ffmpeg and sample media"]
fn true_claims_about_real_pictures_and_video_outscore_false_ones() {
    let fixture = read_json(&repository("tests/fixtures/media-claims.json"));
    let sources = fixture["sources"].as_object().unwrap();
    let id = |path| Path::new(path).file_stem().unwrap().to_str().unwrap();
    let topics: Vec<_> = sources
        .iter()
        .map(|(path, claims)| {
            (id(path), [items(&claims["true"]), items(&claims["false"])].concat())
        })
        .collect();
    let sandbox = sandbox_for(&topics);
    for path in sources.keys().map(Path::new) {
        std::fs::copy(
            Path::new(SAMPLES).join(path),
            sandbox.path("media").join(path.file_name().unwrap()),
        )
        .unwrap();
    }
    sandbox.json(&format!("{CLAIMS} --speech-model none"));
    let mut scored = Vec::new();
    for (path, claims) in sources {
        for label in [true, false] {
            let probability =
                |claim| (label, number(&finding(&sandbox, id(path), claim)["probability"]));
            scored.extend(items(&claims[label.to_string()]).iter().map(probability));
        }
    }
    let right =
        scored.iter().filter(|&&(label, probability)| label == (probability >= 0.5)).count();
    println!("{} claims about media: AUC {:.3}, {right} right at 0.5", scored.len(), auc(&scored));
    assert!(scored.len() >= 40 && auc(&scored) >= 0.8);
}

#[test]
#[ignore = "downloads models; needs ffmpeg and sample media"]
fn a_claim_that_is_only_spoken_is_supported() {
    let claims = [json!("He might have been made more respectable."), json!("The bird is white.")];
    let sandbox = sandbox_for(&[("talk", claims.to_vec())]);
    let mut ffmpeg = Command::new("ffmpeg");
    ffmpeg.args([
        "-loglevel",
        "error",
        "-i",
        BIRD,
        "-i",
        SPEECH,
        "-map",
        "0:v",
        "-map",
        "1:a",
        "-c:v",
        "copy",
    ]);
    assert!(ffmpeg.arg(sandbox.path("media/talk.mkv")).status().unwrap().success());
    sandbox.json(&format!("{CLAIMS} --speech-model openai/whisper-tiny"));
    for (claim, channel) in claims.iter().zip(["speech", "frames"]) {
        let found = finding(&sandbox, "talk", claim);
        assert!(found["supported"] == true && found["channel"] == channel, "{found}");
    }
}

#[test]
fn a_missing_ffmpeg_is_an_error_before_any_model_is_opened() {
    let sandbox = sandbox_for(&[("talk", vec![json!("Somebody speaks.")])]);
    sandbox.write("media/talk.mp4", "never read");
    let output = sandbox
        .command(&format!("{CLAIMS} --offline"))
        .env("PATH", sandbox.path("media"))
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("install ffmpeg"));
}
