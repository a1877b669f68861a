//! What only a library in `shared_preload_libraries` can do.

use std::ffi::CStr;

use once_cell::sync::OnceCell;

use super::{error, sys};

struct Reservation {
    name: &'static CStr,
    size: fn() -> usize,
    attach: fn(*mut u8),
    previous_request: sys::shmem_request_hook_type,
    previous_startup: sys::shmem_startup_hook_type,
}

static RESERVATION: OnceCell<Reservation> = OnceCell::new();

pub fn is_in_progress() -> bool {
    // SAFETY: a backend has one thread.
    unsafe { sys::process_shared_preload_libraries_in_progress }
}

/// Asks for one block of fixed shared memory. The postmaster gives it to `attach`, all zeros,
/// at its start and after every crash.
pub fn reserve_shared_memory(name: &'static CStr, size: fn() -> usize, attach: fn(*mut u8)) {
    // SAFETY: called once, as the library is preloaded.
    unsafe {
        let (previous_request, previous_startup) = (sys::shmem_request_hook, sys::shmem_startup_hook);
        RESERVATION.get_or_init(|| Reservation { name, size, attach, previous_request, previous_startup });
        sys::shmem_request_hook = Some(on_request);
        sys::shmem_startup_hook = Some(on_startup);
    }
}

unsafe extern "C-unwind" fn on_request() {
    let Some(reservation) = RESERVATION.get() else { return };
    // SAFETY: PostgreSQL's own hook; this frame has nothing to drop.
    unsafe {
        reservation.previous_request.inspect(|previous| previous());
        error::boundary(|| sys::RequestAddinShmemSpace((reservation.size)()));
    }
}

unsafe extern "C-unwind" fn on_startup() {
    let Some(reservation) = RESERVATION.get() else { return };
    // SAFETY: PostgreSQL's own hook, in the postmaster, which has no backends yet to race with.
    unsafe {
        reservation.previous_startup.inspect(|previous| previous());
        error::boundary(|| {
            let (size, mut found) = ((reservation.size)(), false);
            let memory = sys::ShmemInitStruct(reservation.name.as_ptr(), size, &mut found).cast::<u8>();
            memory.write_bytes(0, size);
            (reservation.attach)(memory);
        });
    }
}

/// Libraries ask the processor for its features at their first use, which is slow in a virtual
/// machine. Asked in the postmaster, it is asked for every backend.
pub fn probe_processor() {
    let bytes = std::hint::black_box([0; 64]);
    std::hint::black_box((blake3::hash(&bytes), memchr::memchr(1, &bytes)));
}

/// A new group of lightweight locks, named in this process and those forked from it.
pub fn new_tranche(name: &'static CStr) -> i32 {
    // SAFETY: a static name.
    unsafe {
        let tranche = sys::LWLockNewTrancheId();
        sys::LWLockRegisterTranche(tranche, name.as_ptr());
        tranche
    }
}
