// Replaces the past height with the next, or at the start with the one before the drop.
fn kernel(y: u32, x: u32) {
    let last = now_shape()[0] - 1;
    let here = now(y, x);
    let down = (now(min(y + 1, last), x) - here) - (here - now(max(y, 1) - 1, x));
    let across = (now(y, min(x + 1, last)) - here) - (here - now(y, max(x, 1) - 1));
    let curvature = params.courant * down + params.courant * across;
    let leapfrog = 2.0 * here - past(y, x) + curvature;
    set_past(y, x, select(leapfrog, here + 0.5 * curvature, params.is_start != 0));
}
