// leaky.c in Rust, with the default allocator. The leak is a vector that only grows.
use std::hint::black_box;

#[inline(never)]
fn remember(sessions: &mut Vec<Vec<u8>>) {
    let mut state = Vec::new();
    state.extend_from_slice(black_box(&[1; 16384][..]));
    sessions.push(state);
}

#[inline(never)]
fn render() {
    black_box(String::with_capacity(262144));
}

#[inline(never)]
fn serve(sessions: &mut Vec<Vec<u8>>) {
    for _ in 0..2048 {
        render();
        remember(sessions);
    }
}

fn main() {
    let sessions = Box::leak(Box::default());
    if let Some(rounds) = std::env::args().nth(1) {
        (0..rounds.parse().unwrap()).for_each(|_: u32| serve(sessions));
        return;
    }
    println!("ready");
    for _ in std::io::stdin().lines() {
        serve(sessions);
        println!("ready");
    }
}
