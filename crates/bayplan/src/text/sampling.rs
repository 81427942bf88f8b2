//! Chooses a token from a model's scores.

use super::Settings;
use crate::function::BEST_COUNT;
use crate::{Error, Result};

/// The highest score is sought in this many lanes at once, so that the loop vectorises.
const LANES: usize = 16;

/// One prompt's random numbers, and the memory for its candidates.
pub(super) struct Sampler {
    random: fastrand::Rng,
    /// Each token with its score, and later with its weight.
    candidates: Vec<(u32, f32)>,
}

impl Sampler {
    pub fn new(seed: u64) -> Self {
        Self { random: fastrand::Rng::with_seed(seed), candidates: Vec::new() }
    }

    /// `earlier` are the tokens so far. The scores are changed.
    pub fn choose(
        &mut self,
        scores: &mut [f32],
        earlier: &[u32],
        settings: &Settings,
    ) -> Result<u32> {
        if settings.repetition_penalty != 1.0 {
            self.penalise(scores, earlier, settings.repetition_penalty);
        }
        self.draw(scores, settings)
    }

    /// The token that [`choose`](Self::choose) would give, from only the highest scores and their
    /// tokens. It is `None` if a lower one could matter, and then no random number is used up.
    pub fn choose_among(
        &mut self,
        (best, tokens): (&[f32], &[i64]),
        suppressed: impl Iterator<Item = u32>,
        earlier: &[u32],
        settings: &Settings,
    ) -> Result<Option<u32>> {
        // In the order of their tokens, which settles ties and is that of a draw.
        let mut pairs: Vec<_> = tokens.iter().map(|&token| token as u32).zip(best).collect();
        pairs.sort_unstable_by_key(|(token, _)| *token);
        let (tokens, mut scores): (Vec<u32>, Vec<f32>) = pairs.into_iter().unzip();
        let place = |token: u32| tokens.binary_search(&token).ok().map(|at| at as u32);
        suppress(&mut scores, suppressed.filter_map(place));
        if settings.repetition_penalty != 1.0 {
            let earlier: Vec<_> = earlier.iter().copied().filter_map(place).collect();
            self.penalise(&mut scores, &earlier, settings.repetition_penalty);
        }

        // No other token's score is above the last of the best, since a penalty only lowers it.
        let floor = best[best.len() - 1];
        let above = scores.iter().filter(|&&score| score > floor).count();
        let is_enough = match (settings.drawing_temperature(), settings.top_k) {
            _ if above == 0 || needs_all_scores(settings) => false,
            (None, _) => true,
            (Some(_), Some(count @ 1..)) => above >= count,
            (Some(temperature), _) => {
                let weight = ((floor - likeliest(&scores)?.1) / temperature).exp();
                settings.min_p.is_some_and(|least| weight < least)
            }
        };
        is_enough.then(|| Ok(tokens[self.draw(&scores, settings)? as usize])).transpose()
    }

    fn draw(&mut self, scores: &[f32], settings: &Settings) -> Result<u32> {
        let (best, highest) = likeliest(scores)?;
        let Some(temperature) = settings.drawing_temperature().filter(|_| highest.is_finite())
        else {
            return Ok(best);
        };
        let candidates = &mut self.candidates;
        candidates.clear();
        candidates.extend((0..).zip(scores.iter().copied()));
        let by_rank = |a: &(u32, f32), b: &(u32, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
        if let Some(count) = settings.top_k.filter(|count| (1..candidates.len()).contains(count)) {
            candidates.select_nth_unstable_by(count, by_rank);
            candidates.truncate(count);
            candidates.sort_unstable_by(by_rank);
        }
        // The likeliest token gets the weight 1.
        candidates.iter_mut().for_each(|it| it.1 = ((it.1 - highest) / temperature).exp());
        if let Some(top_p) = settings.top_p.filter(|&top_p| top_p < 1.0) {
            let (top_p, total) = (f64::from(top_p), total_weight(candidates));
            // The tokens below this weight together have less than what is left out, and need no sorting.
            let least = ((1.0 - top_p) * total / candidates.len() as f64).min(1.0);
            candidates.retain(|it| f64::from(it.1) >= least);
            candidates.sort_unstable_by(by_rank);
            let last = reaching(candidates, top_p * total);
            candidates.truncate(last + 1);
        }
        candidates.retain(|it| it.1 >= settings.min_p.unwrap_or(0.0) && it.1 > 0.0);
        Ok(candidates[reaching(candidates, self.random.f64() * total_weight(candidates))].0)
    }

    /// Penalises each token once, however often it has occurred.
    fn penalise(&mut self, scores: &mut [f32], earlier: &[u32], penalty: f32) {
        self.candidates.clear();
        let known = earlier.iter().filter_map(|&token| Some((token, *scores.get(token as usize)?)));
        self.candidates.extend(known);
        for &(token, score) in &self.candidates {
            scores[token as usize] = if score < 0.0 { score * penalty } else { score / penalty };
        }
    }
}

/// Whether the [`BEST_COUNT`] highest scores can never settle a choice.
pub(super) fn needs_all_scores(settings: &Settings) -> bool {
    let is_cut = match settings.top_k {
        Some(count @ 1..) => count < BEST_COUNT,
        // Top-p goes by the total weight of all tokens.
        _ => settings.top_p.is_none_or(|it| it >= 1.0) && settings.min_p.is_some_and(|it| it > 0.0),
    };
    settings.repetition_penalty < 1.0 || settings.drawing_temperature().is_some() && !is_cut
}

pub(super) fn suppress(scores: &mut [f32], tokens: impl Iterator<Item = u32>) {
    for token in tokens {
        scores.get_mut(token as usize).into_iter().for_each(|it| *it = f32::NEG_INFINITY);
    }
}

/// The first token with the highest score, and that score.
pub(super) fn likeliest(scores: &[f32]) -> Result<(u32, f32)> {
    let (mut lanes, mut has_nan) = ([f32::NEG_INFINITY; LANES], [false; LANES]);
    let mut take = |chunk: &[f32]| {
        for ((highest, has_nan), &score) in lanes.iter_mut().zip(&mut has_nan).zip(chunk) {
            *highest = if score > *highest { score } else { *highest };
            *has_nan |= score.is_nan();
        }
    };
    let (whole, rest) = scores.as_chunks::<LANES>();
    whole.iter().for_each(|chunk| take(chunk));
    take(rest);
    let highest = lanes.into_iter().fold(f32::NEG_INFINITY, f32::max);
    let passed = whole.iter().take_while(|chunk| !chunk.contains(&highest)).count() * LANES;
    match scores[passed..].iter().position(|&score| score == highest) {
        Some(at) if !has_nan.contains(&true) => Ok(((passed + at) as u32, highest)),
        _ => Err(Error::argument("the model's scores for the next token are not numbers")),
    }
}

fn total_weight(candidates: &[(u32, f32)]) -> f64 {
    candidates.iter().map(|it| f64::from(it.1)).sum()
}

/// The position of the candidate with which the weights reach `sum`, or else of the last.
fn reaching(candidates: &[(u32, f32)], mut sum: f64) -> usize {
    let reaches = |it: &(u32, f32)| {
        sum -= f64::from(it.1);
        sum <= 0.0
    };
    candidates.iter().position(reaches).unwrap_or(candidates.len() - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROBABILITIES: [f32; 5] = [0.05, 0.4, 0.1, 0.3, 0.15];

    /// Requires the shares of many draws to be `weights`, scaled to a sum of 1.
    fn check_shares(settings: &Settings, earlier: &[u32], weights: [f32; 5]) {
        const DRAWS: usize = 20_000;
        let (mut sampler, mut counts) = (Sampler::new(1), [0; 5]);
        for _ in 0..DRAWS {
            let mut scores = PROBABILITIES.map(f32::ln);
            counts[sampler.choose(&mut scores, earlier, settings).unwrap() as usize] += 1;
        }
        for (count, weight) in counts.into_iter().zip(weights) {
            let (found, expected) =
                (count as f32 / DRAWS as f32, weight / weights.iter().sum::<f32>());
            let tolerance = if weight == 0.0 { 0.0 } else { 0.015 };
            assert!((found - expected).abs() <= tolerance, "{settings:?} drew {counts:?}");
        }
    }

    #[test]
    fn draws_follow_the_probabilities_that_each_setting_leaves() {
        let new = Settings::new;
        check_shares(&new(), &[], [0.0, 1.0, 0.0, 0.0, 0.0]);
        check_shares(&new().temperature(0.0).top_k(3), &[], [0.0, 1.0, 0.0, 0.0, 0.0]);
        check_shares(&new().temperature(1.0), &[], PROBABILITIES);
        check_shares(&new().temperature(0.5), &[], PROBABILITIES.map(|p| p * p));
        check_shares(&new().top_k(2), &[], [0.0, 0.4, 0.0, 0.3, 0.0]);
        check_shares(&new().top_p(0.8), &[], [0.0, 0.4, 0.0, 0.3, 0.15]);
        check_shares(&new().top_p(0.0), &[], [0.0, 1.0, 0.0, 0.0, 0.0]);
        check_shares(&new().top_k(3).top_p(0.8), &[], [0.0, 0.4, 0.0, 0.3, 0.0]);
        check_shares(&new().min_p(0.2), &[], [0.0, 0.4, 0.1, 0.3, 0.15]);
        check_shares(
            &new().top_k(0).repetition_penalty(2.0),
            &[1, 1, 99],
            [0.05, 0.16, 0.1, 0.3, 0.15],
        );
    }

    #[test]
    fn the_best_scores_give_the_token_that_all_do_or_none() {
        let (mut random, new) = (fastrand::Rng::with_seed(0), Settings::new);
        let all_settings = [
            new(),
            new().repetition_penalty(30.0),
            new().top_k(5).temperature(3.0),
            new().top_k(40).top_p(0.9).repetition_penalty(1.5),
            new().min_p(0.2).temperature(0.8).repetition_penalty(1.2),
        ];
        for (number, settings) in all_settings.iter().enumerate() {
            let mut settled = 0;
            for seed in 0..200 {
                // Few values, so that there are ties, also with the last of the best.
                let spread = random.i8(2..40);
                let mut all = Vec::from_iter((0..300).map(|_| f32::from(random.i8(-9..spread))));
                let earlier = Vec::from_iter((0..random.usize(..900)).map(|_| random.u32(..300)));
                let mut tokens = Vec::from_iter(0..300_i64);
                tokens.sort_by(|&a, &b| all[b as usize].total_cmp(&all[a as usize]));
                tokens.truncate(BEST_COUNT);
                let best = Vec::from_iter(tokens.iter().map(|&token| all[token as usize]));
                let (suppressed, mut sampler) = ([tokens[0] as u32, 7], Sampler::new(seed));
                let found = sampler.choose_among(
                    (&best, &tokens),
                    suppressed.into_iter(),
                    &earlier,
                    settings,
                );
                suppress(&mut all, suppressed.into_iter());
                let expected = Sampler::new(seed).choose(&mut all.clone(), &earlier, settings);
                settled += usize::from(found.as_ref().unwrap().is_some());
                let found =
                    found.unwrap().or_else(|| sampler.choose(&mut all, &earlier, settings).ok());
                assert_eq!(found, expected.ok(), "seed {seed} with {settings:?}");
            }
            assert!(settled > 20, "the best scores settled {settled} draws of settings {number}");
        }
    }

    #[test]
    fn the_first_highest_score_wins_and_nan_is_an_error() {
        let mut random = fastrand::Rng::with_seed(0);
        for len in 1..70 {
            let mut scores: Vec<_> = (0..len).map(|_| f32::from(random.i8(-9..9))).collect();
            let expected = (0..len).rev().max_by(|&a, &b| scores[a].total_cmp(&scores[b])).unwrap();
            assert_eq!(likeliest(&scores).unwrap().0 as usize, expected);
            scores[random.usize(..len)] = f32::NAN;
            assert!(likeliest(&scores).is_err());
        }
    }
}
