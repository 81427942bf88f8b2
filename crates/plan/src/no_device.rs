//! The device of a back end that has only a host.

use std::ops::Range;
use std::time::Instant;

use bayplan_graph::size::SizeValues;
use bayplan_graph::{Graph, Origin, ValueId};
use bayplan_tensor::shape::Dims;
use bayplan_tensor::{ElementType, Tensor, TensorView};

use crate::device::{DeviceKernel, PlacedLaunch, Submission};
use crate::views::DeviceGraph;
use crate::{Device, KernelId, RunError};

/// A type without values, so none of its methods can be called.
#[derive(Debug, PartialEq)]
pub enum NoDevice {}

impl Device for NoDevice {
    type Launch = Self;
    type Commands = Self;
    type Arena = Self;
    type Readback = Self;
    type Tensor = Self;
    type Fence = Self;

    fn can_run(&self, _: &Graph, _: ValueId) -> bool {
        match *self {}
    }

    fn can_store_halves(&self, _: &Graph, _: ValueId) -> bool {
        match *self {}
    }

    fn binding_bytes(&self) -> usize {
        match *self {}
    }

    fn select(&mut self, _: DeviceGraph<'_>, _: ValueId) -> DeviceKernel {
        match *self {}
    }

    fn constants_bytes(&self) -> usize {
        match *self {}
    }

    fn describe(&self, _: KernelId, _: Option<&Self>) -> String {
        match *self {}
    }

    fn padded(&self, _: usize) -> usize {
        match *self {}
    }

    fn check_tensor(&self, _: usize, _: &dyn Fn() -> String) -> Result<(), RunError> {
        match *self {}
    }

    fn check_arena(&self, _: usize) -> Result<(), RunError> {
        match *self {}
    }

    fn prepare(&self, _: KernelId, _: &Origin, _: &SizeValues) -> Result<(Self, usize), RunError> {
        match *self {}
    }

    fn set_up(&mut self) -> Result<(), RunError> {
        match *self {}
    }

    fn new_arena(&self, _: usize, _: Option<(&Self, usize)>) -> Result<Self, RunError> {
        match *self {}
    }

    fn new_readback(&self, _: usize) -> Result<Self, RunError> {
        match *self {}
    }

    fn new_tensor(&self, _: ElementType, _: Dims) -> Result<Self, RunError> {
        match *self {}
    }

    fn upload(&self, _: TensorView<'_>) -> Result<Self, RunError> {
        match *self {}
    }

    fn download(&self, _: &Self) -> Result<Tensor, RunError> {
        match *self {}
    }

    fn bind(
        &self,
        _: &Self,
        _: &[PlacedLaunch<'_, Self>],
        _: Option<Self>,
    ) -> Result<Self, RunError> {
        match *self {}
    }

    fn submit(&self, _: Submission<'_, Self>) -> Result<(Self, Vec<Range<Instant>>), RunError> {
        match *self {}
    }

    fn wait(&self, _: Self) -> Result<(), RunError> {
        match *self {}
    }

    fn read_back(&self, _: &Self, _: Self, _: &mut dyn FnMut(&[u8])) -> Result<(), RunError> {
        match *self {}
    }

    fn tear_down(&mut self) {
        match *self {}
    }
}
