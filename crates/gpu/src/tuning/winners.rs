//! The fastest cut of each product that has been tuned on one adapter, and its entry in the cache.

use std::collections::BTreeMap;
use std::fmt::Write;

use bayplan_cache::Cache;

use super::LayerKind;
use crate::kernel::tiles::Extent;
use crate::{Abilities, Adapter, Tile};

/// A winner also serves products whose rows differ by up to this factor.
const NEAR: f64 = 1.5;

/// For each kind and extent, the tile and the parts of the depth.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Winners(BTreeMap<LayerKind, BTreeMap<Extent, (Tile, usize)>>);

impl Winners {
    /// There are none if the entry is missing or damaged, or is another adapter's, driver's or build's.
    pub fn load(cache: &Cache, adapter: &Adapter) -> Self {
        let text = cache.read(&key(adapter)).and_then(|bytes| String::from_utf8(bytes).ok());
        text.and_then(|text| Self::parse(&text, &adapter.abilities)).unwrap_or_default()
    }

    /// Adds these to what the cache has for the adapter. Returns whether it could.
    pub fn save(&self, cache: &Cache, adapter: &Adapter) -> bool {
        let mut all = Self::load(cache, adapter);
        for (kind, winners) in &self.0 {
            all.0.entry(kind.clone()).or_default().extend(winners);
        }
        cache.write(&key(adapter), all.to_text().as_bytes())
    }

    pub(super) fn insert(&mut self, kind: LayerKind, extent: Extent, tile: Tile, parts: usize) {
        self.0.entry(kind).or_default().insert(extent, (tile, parts));
    }

    /// The tiles that have won for products with this depth and these columns. `None` is any.
    pub(super) fn tiles_for(
        &self,
        kind: &LayerKind,
        [depth, columns]: [Option<usize>; 2],
    ) -> Vec<Tile> {
        let matches = |extent: &Extent| {
            depth.is_none_or(|it| it == extent.depth)
                && columns.is_none_or(|it| it == extent.columns)
        };
        let winners = self.0.get(kind).into_iter().flatten();
        winners.filter(|(extent, _)| matches(extent)).map(|(_, &(tile, _))| tile).collect()
    }

    /// The winner for these sizes, or for those that differ least, and only a little, in their rows.
    pub(super) fn nearest(&self, kind: &LayerKind, extent: Extent) -> Option<(Tile, usize)> {
        let factor = |other: &Extent| {
            other.rows.max(extent.rows) as f64 / other.rows.min(extent.rows) as f64
        };
        let is_near = |other: &Extent| {
            Extent { rows: extent.rows, ..*other } == extent && factor(other) <= NEAR
        };
        let near = self.0.get(kind)?.iter().filter(|(other, _)| is_near(other));
        near.min_by(|a, b| factor(a.0).total_cmp(&factor(b.0))).map(|(_, &winner)| winner)
    }

    fn to_text(&self) -> String {
        let mut text = String::new();
        for (LayerKind { name, operands, may_round }, winners) in &self.0 {
            for (Extent { matrices, rows, columns, depth }, (tile, parts)) in winners {
                let sizes = format!("{matrices}\t{rows}\t{columns}\t{depth}");
                let _ = writeln!(text, "{name}\t{operands}\t{may_round}\t{sizes}\t{tile}\t{parts}");
            }
        }
        text
    }

    /// Shaders run unchecked, so a tile is only ever looked up among the adapter's candidates.
    fn parse(text: &str, abilities: &Abilities) -> Option<Self> {
        let mut tiles = Tile::candidates(abilities, None);
        tiles.extend(
            abilities.tensor_cores.iter().flat_map(|&it| Tile::candidates(abilities, Some(it))),
        );
        let number = |text: &str| text.parse::<u32>().ok().map(|it| it as usize);
        let mut winners = Self::default();
        for line in text.lines() {
            let [name, operands, may_round, matrices, rows, columns, depth, tile, parts] =
                Vec::from_iter(line.split('\t')).try_into().ok()?;
            let kind = LayerKind {
                name: name.into(),
                operands: operands.into(),
                may_round: may_round.parse().ok()?,
            };
            let extent = Extent {
                matrices: number(matrices)?,
                rows: number(rows)?,
                columns: number(columns)?,
                depth: number(depth)?,
            };
            let is_allowed = |it: &&Tile| kind.may_round || it.tensor_cores.is_none();
            let tile = *tiles.iter().filter(is_allowed).find(|it| it.to_string() == tile)?;
            winners.insert(kind, extent, tile, number(parts).filter(|&parts| parts > 0)?);
        }
        Some(winners)
    }
}

fn key(adapter: &Adapter) -> (&'static str, String, bool) {
    ("gpu tiles", adapter.identity(), adapter.abilities.tensor_cores.is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind(may_round: bool) -> LayerKind {
        LayerKind { name: "matmul of f16".into(), operands: "rows by packed".into(), may_round }
    }

    fn extent(rows: usize) -> Extent {
        Extent { matrices: 1, rows, columns: 96, depth: 64 }
    }

    /// For 100 rows in 2 parts, and for 160 in 3.
    fn winners(abilities: &Abilities) -> Winners {
        let mut winners = Winners::default();
        let tiles = Tile::candidates(abilities, abilities.tensor_cores);
        winners.insert(kind(true), extent(100), tiles[0], 2);
        winners.insert(kind(true), extent(160), tiles[4], 3);
        winners
    }

    #[test]
    fn a_winner_serves_only_its_kind_and_rows_near_its_own() {
        let winners = winners(&Abilities::of_a_large_card());
        let parts = |kind, extent| winners.nearest(&kind, extent).map(|(_, parts)| parts);
        let found = [66, 67, 100, 126, 127, 240, 241].map(|rows| parts(kind(true), extent(rows)));
        assert_eq!(found, [None, Some(2), Some(2), Some(2), Some(3), Some(3), None]);
        assert_eq!(parts(kind(false), extent(100)), None);
        assert_eq!(parts(kind(true), Extent { depth: 65, ..extent(100) }), None);
    }

    #[test]
    fn text_is_read_back_unless_it_asks_for_what_cannot_be() {
        let abilities = Abilities::of_a_large_card();
        let text = winners(&abilities).to_text();
        assert_eq!(Winners::parse(&text, &abilities), Some(winners(&abilities)));
        for (old, new) in
            [("true", "false"), ("\t2\n", "\t0\n"), ("128x128", "128x999"), ("\t96", "")]
        {
            assert_eq!(Winners::parse(&text.replace(old, new), &abilities), None, "{old}");
        }
        assert_eq!(Winners::parse(&text, &Abilities { tensor_cores: None, ..abilities }), None);
    }
}
