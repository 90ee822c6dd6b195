//! Our use of `sdpa`, against a replay of the Metal kernel's masking on the CPU.

use candle_core::{Device, bail};

use super::*;
use crate::ops::plain::{KeyValues, Plain};
use crate::ops::{Attention, HeadSteps, Heads, KeyRun, Ops, self_check};

/// `sdpa` as Candle 0.11's Metal kernels compute it, with their refusals and their faults.
fn replay(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    mask: Option<&Tensor>,
    causal: bool,
    scale: f32,
    cap: f32,
) -> Result<Tensor> {
    let ((_, heads, queries, size), (_, key_heads, keys, _)) = (q.dims4()?, k.dims4()?);
    assert!(cap == 1.0 && [q, k, v].iter().all(|x| x.is_contiguous()));
    assert!(mask.is_none_or(|mask| queries <= keys && mask.dims() == [1, heads, queries, keys]));
    let key_tile = if size < 128 { 32 } else { 16 };
    let mut hidden = vec![0f32; queries * keys];
    if causal && mask.is_none() && queries > 1 {
        for query in 0..queries {
            let tile_count = ((query / TILE + 1) * TILE + keys - queries).div_ceil(key_tile);
            if tile_count > keys.div_ceil(key_tile) {
                bail!("read past the keys");
            }
            let first_masked =
                tile_count.saturating_sub(TILE / key_tile + usize::from(keys % key_tile != 0));
            for key in (first_masked * key_tile).max(query + keys - queries + 1)..keys {
                hidden[query * keys + key] = f32::NEG_INFINITY;
            }
        }
    }
    let shared =
        Tensor::from_iter((0..heads).map(|head| (head / (heads / key_heads)) as u32), q.device())?;
    let mut scores = (q.matmul(&k.index_select(&shared, 1)?.t()?)? * f64::from(scale))?
        .broadcast_add(&Tensor::from_vec(hidden, (queries, keys), q.device())?)?;
    if let Some(mask) = mask.filter(|_| queries > 1) {
        scores = (scores + mask)?;
    }
    candle_nn::ops::softmax_last_dim(&scores)?.matmul(&v.index_select(&shared, 1)?)
}

fn wavy(shape: &[usize]) -> Tensor {
    let numbers = (0..shape.iter().product()).map(|i: usize| (i * i % 1009) as f32 / 500.0 - 1.0);
    Tensor::from_iter(numbers, &Device::Cpu).unwrap().reshape(shape).unwrap()
}

fn difference(a: &Tensor, b: &Tensor) -> f32 {
    (a - b).unwrap().abs().unwrap().max_all().unwrap().to_scalar().unwrap()
}

#[test]
fn the_replay_has_the_trap() {
    let unpadded = |prefix: usize, queries: usize, size: usize| {
        let (q, k) = (wavy(&[1, 1, queries, size]), wavy(&[1, 1, prefix + queries, size]));
        replay(&q, &k, &k, None, true, 0.1, 1.0)
    };
    assert!(unpadded(40, 24, 128).is_err());
    assert!(unpadded(5, 3, 64).is_err());
    assert!(unpadded(40, 32, 128).is_ok());
}

#[test]
fn attention_matches_the_plain_form_at_every_alignment() -> Result<()> {
    let plain = Plain::reference();
    let lengths = (0..50)
        .step_by(7)
        .chain([40])
        .flat_map(|prefix| [1, 2, 24, 32, 33, 70].map(|rows| (prefix, rows)));
    for (prefix, rows) in lengths.chain([(3, MASKED_STEP + 1)]) {
        for (size, causal, sliding_window) in [
            (32, true, None),
            (128, true, None),
            (32, true, Some(30)),
            (32, false, None),
            (32, false, Some(4)),
        ] {
            let (heads, total) = (Heads { query: 2, key_value: 1, size }, prefix + rows);
            let attention =
                Attention { scale: 0.3, causal, sliding_window, ..Attention::unmasked(heads) };
            let (steps, mut store) = (HeadSteps::none(heads), KeyValues::default());
            let slots = plain.slots(&Vec::from_iter(0..total as u32))?;
            let joined = wavy(&[total, heads.joined_width()]);
            let queries =
                &plain.split_heads(joined, steps, &slots, &mut store)?.narrow(0, prefix, rows)?;
            let keys = vec![KeyRun { slot: 0, len: total }];
            let spans = &plain.spans(&[Span { rows: 0..rows, position: prefix, keys }])?;
            let (stored, attention) = (&spans.stored(queries, &store)?, &attention);
            let inputs = AttentionInputs { queries, stored, spans, attention, terms: None };
            let found = Metal(replay).attend(inputs)?.unwrap();
            let expected = plain.attend(queries, &store, spans, attention, None)?;
            assert!(difference(&found, &expected) < 1e-5, "{rows} after {prefix}: {attention:?}");
        }
    }
    Ok(())
}

#[test]
fn a_step_of_generation_reads_long_runs_of_keys_where_they_lie() -> Result<()> {
    let (plain, heads) = (Plain::reference(), Heads { query: 6, key_value: 2, size: 32 });
    let (slots, mut store) = (plain.slots(&Vec::from_iter(0..800))?, KeyValues::default());
    let joined = wavy(&[800, heads.joined_width()]);
    let queries = plain.split_heads(joined, HeadSteps::none(heads), &slots, &mut store)?;
    let runs = [(720, 9), (0, 300), (768, 20), (704, 3), (400, 290), (320, 1)];
    let keys = runs.map(|(slot, len)| KeyRun { slot, len }).into();
    let spans = &plain.spans(&[Span { rows: 0..1, position: 622, keys }])?;
    let queries = &queries.narrow(0, 320, 1)?;
    for sliding_window in [None, Some(600), Some(280)] {
        let attention = &Attention { causal: true, sliding_window, ..Attention::unmasked(heads) };
        let stored = &spans.stored(queries, &store)?;
        let inputs = AttentionInputs { queries, stored, spans, attention, terms: None };
        let no_sdpa = Metal(|_, _, _, _, _, _, _| bail!("the keys were gathered"));
        assert!(difference(&no_sdpa.attend(inputs)?.unwrap(), &inputs.attend()?) < 1e-5);
        let attention = &Attention { biased: true, ..*attention };
        assert!(no_sdpa.attend(AttentionInputs { attention, ..inputs }).is_err());
    }
    Ok(())
}

#[test]
fn the_backend_passes_the_start_up_check() {
    let mut backend = Plain::reference().with_kernels(Box::new(Metal(replay)));
    let checks = self_check::check_all(&mut backend);
    assert!(checks.iter().all(|check| check.fault.is_none()), "{checks:?}");
    assert_eq!(Vec::from_iter(backend.in_use), [Kernel::Norm, Kernel::Attention]);
}
