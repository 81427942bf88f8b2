//! Which steps the GPU takes, and what crosses.

use bayplan_cases::Case;
use bayplan_graph::text::parse;
use bayplan_plan::report::Site::{self, *};

use crate::support::*;

/// Checks the results too.
fn sites(text: &str, shapes: &[&[usize]]) -> Vec<(Site, usize)> {
    let mut case = Case::new(0);
    for shape in shapes {
        case.input(shape, 0);
    }
    let steps = check(&case, parse(text).unwrap(), |graph| graph, &settings());
    steps.iter().map(|step| (step.site, step.copied_bytes)).collect()
}

#[test]
#[ignore = "needs a GPU adapter"]
fn the_host_works_ahead_so_that_the_gpu_gets_one_submission() {
    let text = "graph(%x: f32[n, 4], %w: f32[4, 2], %z: f32[2]) {
        %p = matmul %x, %w
        %a = atan %z
        %y = add %p, %a
        return %y as y
    }";
    let expected = [
        (Host, 0),
        (Upload, 48),
        (Upload, 32),
        (Upload, 8),
        (Target, 0),
        (Target, 0),
        (Download, 24),
    ];
    assert_eq!(sites(text, &[&[3, 4], &[4, 2], &[2]]), expected);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn values_stay_on_the_gpu_while_the_host_works() {
    let text = "graph(%x: f32[3, 3]) {
        %p = matmul %x, %x
        %a = atan %p
        %y = matmul %a, %p
        return %y as y, %p as p, %a as a, %x as x, %y as again
    }";
    let expected = [
        (Upload, 36),
        (Target, 0),
        (Download, 36),
        (Host, 0),
        (Upload, 36),
        (Target, 0),
        (Download, 36),
        // The output that is an input, and the one that repeats another.
        (Host, 0),
        (Host, 0),
    ];
    assert_eq!(sites(text, &[&[3, 3]]), expected);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn cheap_work_between_steps_of_the_host_stays_there() {
    let text = "graph(%x: f32[n]) {
        %a = atan %x
        %b = relu %a
        %y = tan %b
        return %y as y
    }";
    assert_eq!(sites(text, &[&[5]]), [(Host, 0); 3]);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_view_that_its_readers_see_through_is_not_stored() {
    let text = "graph(%x: f32[n, 4]) {
        %t = transpose %x {axes = [1, 0]}
        %y = matmul %t, %x
        return %y as y
    }";
    assert_eq!(sites(text, &[&[3, 4]]), [(Upload, 48), (Target, 0), (Download, 64)]);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_reshape_of_the_hosts_result_stays_there() {
    let text = "graph(%x: f32[6]) {
        %a = atan %x
        %y = reshape %a {shape = [2, 3]}
        return %y as y
    }";
    assert!(sites(text, &[&[6]]).iter().all(|&(site, _)| site == Host));
}

#[test]
#[ignore = "needs a GPU adapter"]
fn halves_are_made_and_read_on_the_gpu() {
    let text = "graph(%x: f32[n]) {
        %h = cast %x {to = f16}
        %y = cast %h {to = f32}
        return %y as y
    }";
    assert_eq!(sites(text, &[&[5]]), [(Upload, 20), (Target, 0), (Download, 20)]);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn the_indices_of_a_search_stay_on_the_gpu_and_others_are_checked_on_the_host() {
    let text = |rows: usize| {
        format!(
            "graph(%x: f32[3, 4], %table: f32[{rows}, 2]) {{
                %p = matmul %x, %x {{lhs_axes = [1, 0]}}
                %best = arg_extreme %p {{axis = 1}}
                %y = gather %table, %best
                return %y as y
            }}"
        )
    };
    let downloads = |rows| {
        let sites = sites(&text(rows), &[&[3, 4], &[rows, 2]]);
        assert!(sites.iter().all(|&(site, _)| site != Host));
        sites.iter().filter(|&&(site, _)| site == Download).count()
    };
    assert_eq!([downloads(4), downloads(5)], [1, 2]);
}
