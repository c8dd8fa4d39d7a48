//! Learns embeddings for a few new tokens, saves the table, and samples with it.
//!
//!     cargo run --release --example new_tokens -- MODEL OUT.safetensors [DEVICE]
//!
//! In place of a transformer, a context's state is the sum of its tokens' rows, and the model's own head reads that. Each
//! new token must learn to be followed by one chosen token, among random others. The loss is the cross-entropy.

use bookend::bench::random::Random;
use bookend::{Device, Embedding, Engine, Lookup, Model, Optimizer, Options, RowLayout, Sampler, Sampling, Table};

const NEW_TOKENS: usize = 4;
/// The new token and the old ones around it.
const CONTEXT: usize = 3;
const STEPS: usize = 150;
/// The likeliest tokens stand in for the whole distribution in the gradient.
const LIKELIEST: usize = 64;

fn states_of(rows: &[f32], width: usize) -> Vec<f32> {
    let sum = |context: &[f32]| Vec::from_iter((0..width).map(|at| context[at..].iter().step_by(width).sum::<f32>()));
    rows.chunks(CONTEXT * width).flat_map(sum).collect()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<_> = std::env::args().collect();
    let [_, model, out, rest @ ..] = &args[..] else { return Err("usage: new_tokens MODEL OUT.safetensors".into()) };
    let (model, device) = (Model::open(model)?, rest.first().map_or(Ok(Device::Auto), |name| name.parse())?);
    let (old, width, layout) = (model.rows(), model.width(), RowLayout::TOKEN_FIRST);
    // The head's rows are gathered too, for the gradient of the state.
    let reader = model.with_embedding(Embedding::new(model.head()?.table().clone()))?;
    let [vocab, head] = [&model, &reader].map(|model| Engine::new(Options::default())?.load(model));
    let (vocab, head) = (vocab?, head?);

    let mut weights = vec![0.0; (old + NEW_TOKENS) * width];
    vocab.embed(&Vec::from_iter(0..old as u32), &mut weights[..old * width])?;
    let engine = Engine::new(Options::default().device(device))?;
    let mut table = engine.trainable(&Table::from_f32(weights, old + NEW_TOKENS, width)?)?;

    let mut random = Random::new(0);
    let (targets, mut losses) = (random.ids(NEW_TOKENS, model.head()?.tokens()), Vec::new());
    let mut contexts = || {
        let mut ids = random.ids(NEW_TOKENS * CONTEXT, old);
        (old as u32..).zip(ids.iter_mut().step_by(CONTEXT)).for_each(|(new, id)| *id = new);
        Lookup::new(&ids)
    };
    for step in 0..=STEPS {
        let (lookup, mut rows) = (contexts(), vec![0.0; NEW_TOKENS * CONTEXT * width]);
        table.embed_into(&lookup, layout, &mut rows)?;
        let states = states_of(&rows, width);
        losses.push(-head.log_probs(&states, &targets)?.iter().sum::<f32>() / NEW_TOKENS as f32);
        if step % 25 == 0 {
            println!("step {step:>2}: loss {:.3}", losses[step]);
        }

        // A state's gradient is the expected row of the head, less the target's. Each of its tokens gets that.
        let (mut gradients, mut row) = (Vec::new(), vec![0.0; width]);
        for (likeliest, &target) in head.candidates(&states, &Sampler::default(), LIKELIEST)?.iter().zip(&targets) {
            let (mut gradient, mass) =
                (vec![0.0; width], likeliest.iter().map(|each| each.log_prob.exp()).sum::<f32>());
            for (id, share) in
                likeliest.iter().map(|each| (each.id, each.log_prob.exp() / mass)).chain([(target, -1.0)])
            {
                head.embed(&[id], &mut row)?;
                gradient.iter_mut().zip(&row).for_each(|(sum, weight)| *sum += share * weight);
            }
            gradients.extend(gradient.repeat(CONTEXT));
        }
        let mut gradient = table.gradient(&lookup, &gradients, layout)?;
        gradient.retain(|id| id as usize >= old);
        table.step(&gradient, Optimizer::adam(0.02))?;
    }

    table.save(out, "model.embed_tokens.weight")?;
    let trained = engine.load(&Model::from_tables(Some(Embedding::new(table.freeze()?)), None)?)?;
    let mut rows = vec![0.0; NEW_TOKENS * CONTEXT * width];
    trained.embed_into(&contexts(), layout, &mut rows)?;
    for ((new, target), state) in (old..).zip(targets).zip(states_of(&rows, width).chunks(width)) {
        let token = vocab.sample(state, &mut Sampler::new(Sampling::greedy())?)?;
        println!("after new token {new} comes {token}; it was taught {target}");
    }
    if losses[STEPS] > losses[0] / 2.0 { Err("the loss did not fall".into()) } else { Ok(()) }
}
