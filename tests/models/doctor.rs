//! `dikast doctor`, and the choice of a device.

use serde_json::json;

use crate::support::*;

fn doctor(arguments: &[&str]) -> Output {
    Output::of(
        Sandbox::offline().command("").arg("doctor").args(arguments).env_remove("DIKAST_KERNELS"),
    )
}

#[test]
fn it_shows_the_cpu_its_memory_and_a_check_of_every_kernel() {
    let report = doctor(&["--device", "cpu", "--json"]).document();
    let cpu = &report["devices"][0];
    assert_eq!((&report["passed"], &cpu["device"]), (&json!(true), &json!("cpu")));
    assert!(cpu["free_memory"].as_u64().unwrap() > 0);
    let checks = cpu["checks"].as_array().unwrap();
    assert!(checks.iter().any(|check| check["operation"] == "attention"));
    for check in checks {
        assert_eq!(check["path"], "tuned");
        assert!(check["error"].as_f64().unwrap() < check["tolerance"].as_f64().unwrap(), "{check}");
    }
}

#[test]
#[cfg(not(any(feature = "cuda", feature = "metal")))]
fn a_gpu_that_is_not_built_in_is_refused_with_the_command_that_builds_it() {
    let survey = doctor(&[]);
    assert_eq!(survey.code, 0, "{}", survey.stderr);
    for gpu in ["cuda", "metal"] {
        let advice = format!("cargo build --release --features {gpu}");
        assert!(survey.stdout.contains(&advice), "{}", survey.stdout);
        doctor(&["--device", gpu]).refused(&advice);
    }
}

#[test]
fn a_card_named_twice_is_refused() {
    let sandbox = Sandbox::offline();
    sandbox.write("rows.jsonl", r#"{"text": "A river."}"#);
    let arguments = ["score", "fluency", "rows.jsonl", "--device", "cuda:0,0", "--model"];
    Output::of(sandbox.command("").args(arguments).arg(fixture_model("llama")))
        .refused("GPU 0 twice");
}
