//! Does the same work in each of two instantiations of a generic function.

mod shapes {
    #[inline(never)]
    pub fn fill<Cell: Default>() {
        let mut cell = Cell::default();
        for _ in 0..400_000_000u32 {
            unsafe { std::ptr::write_volatile(&mut cell, Cell::default()) };
        }
    }
}

fn main() {
    shapes::fill::<u8>();
    shapes::fill::<u64>();
}
