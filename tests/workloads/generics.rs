//! Does the same work in each of two instantiations of a generic function.

mod shapes {
    #[inline(never)]
    pub fn fill<Cell: Default>() {
        for _ in 0..200_000_000u32 {
            std::hint::black_box(Cell::default());
        }
    }
}

fn main() {
    shapes::fill::<u8>();
    shapes::fill::<u64>();
}
