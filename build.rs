//! With the `cuda` feature, compiles `kernels/` into one image that the binary embeds.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "cuda")]
    compile_kernels()?;
    Ok(())
}

#[cfg(feature = "cuda")]
fn compile_kernels() -> Result<(), Box<dyn std::error::Error>> {
    /// The kernels use Ampere's instructions. Older cards never load the image.
    const OLDEST_CAPABILITY: usize = 80;

    println!("cargo::rerun-if-changed=kernels");
    for variable in ["CUDA_COMPUTE_CAP", "NVCC", "NVCC_CCBIN"] {
        println!("cargo::rerun-if-env-changed={variable}");
    }
    let built_for = cudaforge::detect_compute_cap()?.base();
    println!("cargo::rustc-env=DIKAST_COMPUTE_CAPABILITY={built_for}");
    // A build for 80 is the one for every GPU, since a driver compiles Candle's PTX for any later one.
    // Ours are machine code for each generation that this toolkit knows, with PTX for the rest.
    let nvcc = cudaforge::CudaToolkit::detect()?.nvcc_path;
    let mut codes = vec![format!("sm_{}", built_for.max(OLDEST_CAPABILITY))];
    if built_for == OLDEST_CAPABILITY && std::env::var("PROFILE")? == "release" {
        let known = std::process::Command::new(&nvcc).arg("--list-gpu-code").output()?.stdout;
        let known = String::from_utf8(known)?;
        let later = known.lines().filter(|code| ["sm_90", "sm_100", "sm_120"].contains(code));
        codes.extend(later.map(String::from));
    }
    let (codes, oldest) = (codes.join(","), format!("compute_{OLDEST_CAPABILITY}"));
    let targets = format!("arch={oldest},code=[{codes},{oldest}]");
    let image = std::path::Path::new(&std::env::var("OUT_DIR")?).join("kernels.fatbin");
    let mut nvcc = std::process::Command::new(nvcc);
    nvcc.args(["-fatbin", "-std=c++17", "-O3", "-gencode", &targets, "kernels/kernels.cu", "-o"])
        .arg(image);
    if let Ok(compiler) = std::env::var("NVCC_CCBIN") {
        nvcc.args(["-allow-unsupported-compiler", "-ccbin", &compiler]);
    }
    if !nvcc.status()?.success() {
        return Err("nvcc could not compile kernels/kernels.cu".into());
    }
    Ok(())
}
