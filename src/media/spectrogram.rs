//! Sound as Whisper reads it: a log-mel spectrogram.

use std::f64::consts::TAU;

use candle_core::{Device, Result, Tensor};
use candle_transformers::models::whisper::N_FFT;
pub(crate) use candle_transformers::models::whisper::{HOP_LENGTH, SAMPLE_RATE};

const BINS: usize = N_FFT / 2 + 1;

/// `[N_FFT, 2 * BINS]`: a Hann window times each bin's cosine, then each bin's sine. With frames
/// this short, one product is as quick as a fast transform.
fn fourier_basis() -> Result<Tensor> {
    let turn = |steps: usize| TAU * (steps % N_FFT) as f64 / N_FFT as f64;
    let entry = |index: usize| {
        let (sample, column) = (index / (2 * BINS), index % (2 * BINS));
        let (sin, cos) = turn(sample * (column % BINS)).sin_cos();
        ((0.5 - 0.5 * turn(sample).cos()) * if column < BINS { cos } else { sin }) as f32
    };
    Tensor::from_iter((0..N_FFT * 2 * BINS).map(entry), &Device::Cpu)?.reshape((N_FFT, 2 * BINS))
}

/// `[BINS, bands]`: triangles of equal area, evenly spaced on Slaney's mel scale, which is linear
/// up to 1 kHz and logarithmic above.
fn mel_filters(bands: usize) -> Result<Tensor> {
    let (step, highest) = (6.4_f64.ln() / 27.0, SAMPLE_RATE as f64 / 2.0);
    let top = 15.0 + (highest / 1e3).ln() / step;
    let corner = |index: usize| match top * index as f64 / (bands + 1) as f64 {
        mel if mel < 15.0 => mel * 1e3 / 15.0,
        mel => 1e3 * (step * (mel - 15.0)).exp(),
    };
    let entry = |index: usize| {
        let hertz = (index / bands) as f64 * highest / (BINS - 1) as f64;
        let [low, peak, high] = [0, 1, 2].map(|offset| corner(index % bands + offset));
        let height = ((hertz - low) / (peak - low)).min((high - hertz) / (high - peak)).max(0.0);
        (2.0 * height / (high - low)) as f32
    };
    Tensor::from_iter((0..BINS * bands).map(entry), &Device::Cpu)?.reshape((BINS, bands))
}

/// `frames` rows of `bands` numbers. Silence fills the frames that `samples` do not reach.
pub(crate) fn log_mel(samples: &[f32], frames: usize, bands: usize) -> Result<Vec<f32>> {
    let last = frames * HOP_LENGTH - 1;
    let sample = |index: usize| {
        // A frame is centred on its time, and the sound is mirrored at both ends.
        let at = (index / N_FFT * HOP_LENGTH + index % N_FFT).abs_diff(N_FFT / 2);
        samples.get(last.saturating_sub(at.abs_diff(last))).copied().unwrap_or(0.0)
    };
    let framed = Tensor::from_iter((0..frames * N_FFT).map(sample), &Device::Cpu)?
        .reshape((frames, N_FFT))?;
    let squares = framed.matmul(&fourier_basis()?)?.sqr()?;
    let power = (squares.narrow(1, 0, BINS)? + squares.narrow(1, BINS, BINS)?)?;
    let mel: Vec<f32> = power.matmul(&mel_filters(bands)?)?.flatten_all()?.to_vec1()?;
    // Nothing counts as more than 80 dB below the loudest.
    let floor = (mel.iter().copied().fold(0.0, f32::max) * 1e-8).max(1e-10);
    Ok(mel.into_iter().map(|power| (power.max(floor).log10() + 4.0) / 4.0).collect())
}

/// The middle of the quietest moment in the last fifth of `samples`, where a cut is least likely
/// to split a word.
pub(crate) fn pause_before_end(samples: &[f32]) -> usize {
    const MOMENT: usize = SAMPLE_RATE / 5;
    let energy = |&start: &usize| {
        samples[start..start + MOMENT].iter().map(|sample| sample * sample).sum::<f32>()
    };
    let starts = (samples.len() * 4 / 5..samples.len().saturating_sub(MOMENT)).step_by(HOP_LENGTH);
    let quietest = starts.map(|start| (energy(&start), start)).min_by(|a, b| a.0.total_cmp(&b.0));
    quietest.map_or(samples.len(), |(_, start)| start + MOMENT / 2)
}

#[test]
fn a_window_is_cut_in_a_pause() {
    let mut samples = vec![0.5; 30 * SAMPLE_RATE];
    let pause = 26 * SAMPLE_RATE..27 * SAMPLE_RATE;
    samples[pause.clone()].fill(0.0);
    assert!(pause.contains(&pause_before_end(&samples)));
}
