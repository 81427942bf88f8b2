//! Which outputs a function carries into which inputs of the next run.

use std::collections::{HashMap, HashSet};

use bayplan_graph::passes::{self, CacheState, InPlace};
use bayplan_graph::{Graph, ValueId};

use super::on_gpu::Device;
use crate::{Error, ErrorKind, Options, Result, Target};

const CACHE_INPUT: &str = "past_key_values";
const CACHE_OUTPUT: &str = "present";
/// Exporters give an encoder's keys only in the first step, and empty ones after that.
const ENCODER: &str = "encoder";

/// On a GPU, a decoder also gives its highest scores and their tokens, so that the rest can stay there.
pub(crate) const BEST_OUTPUTS: [&str; 2] = ["best scores", "best tokens"];
pub(crate) const BEST_COUNT: usize = 64;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Carried {
    pub output: usize,
    pub input: usize,
    /// Present if the output is the input with new rows.
    pub cache: Option<CacheState>,
}

impl Carried {
    /// Finds the pairs that `options` ask for, runs `prepare` on the imported graph, and has the
    /// result update its caches in place where it can.
    pub fn all(
        mut graph: Graph,
        options: &Options,
        prepare: fn(Graph, &Options) -> Result<Graph>,
    ) -> Result<(Graph, Vec<Self>)> {
        let pairs = pairs(&graph, options)?;
        if pairs.is_empty() {
            return Ok((prepare(graph, options)?, Vec::new()));
        }
        let is_gpu = Device::of(options).is_some();
        let appends = is_gpu || matches!(options.target, Target::Cpu);
        if appends || matches!(options.target, Target::Reference) {
            graph = passes::mark_caches(graph, &pairs);
        }
        let mut graph = prepare(graph, options)?;
        let caches = passes::cache_states(&mut graph, &pairs);
        let carried = pairs.iter().zip(caches).map(|(&(output, input), cache)| Self {
            output,
            input,
            cache: cache.map(|it| CacheState { in_place: it.in_place.filter(|_| appends), ..it }),
        });
        let carried: Vec<_> = carried.collect();
        let in_place = carried.iter().filter_map(|it| Some((it.output, it.in_place()?.1)));
        let graph = passes::append_in_place(graph, &in_place.collect::<Vec<_>>());
        Ok((if is_gpu { finish_for_gpu(graph, options)? } else { graph }, carried))
    }

    /// Whether `options` carry the output of this name.
    pub fn is_asked_for(output: &str, options: &Options) -> bool {
        let is_cache = output.starts_with(CACHE_OUTPUT) && !output.contains(ENCODER);
        options.carries_cache && is_cache || options.carried.iter().any(|(own, _)| own == output)
    }

    /// The axis along which the value grows, if it does.
    pub fn axis(&self) -> Option<usize> {
        self.cache.filter(|cache| cache.grows).map(|cache| cache.axis)
    }

    /// For a cache that is updated in place, its axis of slots and how it is stored.
    pub fn in_place(&self) -> Option<(usize, InPlace)> {
        self.cache.and_then(|cache| Some((cache.axis, cache.in_place?)))
    }
}

/// Leaves the host few steps for each token, and few bytes to fetch.
fn finish_for_gpu(graph: Graph, options: &Options) -> Result<Graph> {
    let graph = passes::fuse_integers(passes::join_checks(graph));
    let has_many_scores = |(name, value): &(String, ValueId)| {
        let words = graph.ty(*value).shape.last().and_then(|len| len.fixed());
        Some(name) == options.last_token_output.as_ref() && words > Some(BEST_COUNT)
    };
    let Some(position) = graph.outputs().iter().position(has_many_scores) else { return Ok(graph) };
    passes::add_best_scores(graph, position, BEST_COUNT, BEST_OUTPUTS)
        .map_err(|cause| Error::new(ErrorKind::Compile, cause))
}

fn positions(ports: &[(String, ValueId)]) -> HashMap<&str, usize> {
    ports.iter().map(|(name, _)| name.as_str()).zip(0..).collect()
}

fn pairs(graph: &Graph, options: &Options) -> Result<Vec<(usize, usize)>> {
    let (outputs, inputs) = (positions(graph.outputs()), positions(graph.inputs()));
    let find = |role, known: &HashMap<&str, usize>, name: &str| {
        let missing = || Error::argument(format!("the model has no {role} `{name}` to carry"));
        known.get(name).copied().ok_or_else(missing)
    };
    let named = (options.carried.iter()).map(|(output, input)| {
        Ok((find("output", &outputs, output)?, find("input", &inputs, input)?))
    });
    let mut pairs = named.collect::<Result<Vec<_>>>()?;
    if options.carries_cache {
        pairs.extend(cache_pairs(graph, &outputs)?);
    }
    pairs.sort_unstable();
    pairs.dedup();

    let (mut taken_outputs, mut taken_inputs) = (HashSet::new(), HashSet::new());
    for &(output, input) in &pairs {
        let ((from_name, from), (to_name, to)) = (&graph.outputs()[output], &graph.inputs()[input]);
        let (from, to) = (graph.ty(*from), graph.ty(*to));
        let mut lengths = from.shape.iter().zip(&to.shape).map(|(a, b)| a.fixed().zip(b.fixed()));
        let cause = if !taken_outputs.insert(output) || !taken_inputs.insert(input) {
            "one of them is in another pair".to_owned()
        } else if (from.element, from.rank()) != (to.element, to.rank())
            || lengths.any(|both| both.is_some_and(|(a, b)| a != b))
        {
            format!("they are {from} and {to}")
        } else {
            continue;
        };
        return Err(Error::argument(format!(
            "output `{from_name}` cannot be carried into input `{to_name}`: {cause}"
        )));
    }
    Ok(pairs)
}

fn cache_pairs(graph: &Graph, outputs: &HashMap<&str, usize>) -> Result<Vec<(usize, usize)>> {
    let pair = |(input, (name, _)): (usize, &(String, ValueId))| {
        let rest = name.strip_prefix(CACHE_INPUT).filter(|rest| !rest.contains(ENCODER))?;
        Some((*outputs.get(&*format!("{CACHE_OUTPUT}{rest}"))?, input))
    };
    let pairs: Vec<_> = graph.inputs().iter().enumerate().filter_map(pair).collect();
    if pairs.is_empty() {
        return Err(Error::argument(format!(
            "the model has no cache: expected outputs `{CACHE_OUTPUT}.*` for inputs \
             `{CACHE_INPUT}.*`\nhelp: `Options::carry` names any other pair"
        )));
    }
    Ok(pairs)
}
