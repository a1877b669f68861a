//! A dynamic shared area that any backend can create or find, with no preloading.

use std::ffi::CStr;

use pgrx::PgSqlErrorCode;

use super::{Error, Local, compat, error, ffi, memory, server_state, sys};

/// A place in the area, the same in every process. Zero is null.
pub type Pointer = sys::dsa_pointer;

/// The most that the area serves from its size classes; more needs contiguous pages.
pub const LARGEST_CLASS_BYTES: usize = 8192;

/// The few bytes that an extension may take from the server's fixed shared memory at any time.
#[repr(C)]
struct Anchor {
    tranche: i32,
    handle: sys::dsa_handle,
    root: Pointer,
}

fn with_anchor<T>(name: &CStr, act: impl FnOnce(&mut Anchor) -> T) -> T {
    // SAFETY: the anchor is used under its lock only.
    unsafe {
        let _lock = server_state::add_in_lock().exclusive();
        let mut found = false;
        let anchor = sys::ShmemInitStruct(name.as_ptr(), size_of::<Anchor>(), &mut found).cast::<Anchor>();
        if !found {
            anchor.write(Anchor { tranche: sys::LWLockNewTrancheId(), handle: 0, root: 0 });
        }
        act(&mut *anchor)
    }
}

static HAS_LOST_SEGMENT: Local<bool> = Local::new(false);

/// Whether there is a segment that this process can never map. In later majors, one failure leaves it so.
#[inline]
pub fn has_lost_segment() -> bool {
    HAS_LOST_SEGMENT.get()
}

#[cold]
fn fail_to_map(error: Error) -> ! {
    if error.is(PgSqlErrorCode::ERRCODE_INTERNAL_ERROR) {
        HAS_LOST_SEGMENT.set(true);
        error::out_of_memory();
    }
    error.raise()
}

pub struct Area {
    area: *mut sys::dsa_area,
    pub tranche: i32,
}

impl Area {
    /// Attaches for the life of this process, and returns the root. The first caller creates the
    /// area and its root. Raises when there is no room; a later call may then succeed.
    pub fn attach(name: &'static CStr, create_root: impl FnOnce(&Self) -> Pointer) -> (Self, Pointer) {
        // SAFETY: an area that is not yet pinned goes with the rollback that follows an error.
        with_anchor(name, |anchor| unsafe {
            sys::LWLockRegisterTranche(anchor.tranche, name.as_ptr());
            let area = memory::in_context(sys::TopMemoryContext, || match anchor.root {
                0 => compat::create_area(anchor.tranche),
                _ => sys::dsa_attach(anchor.handle),
            });
            let this = Self { area, tranche: anchor.tranche };
            if anchor.root == 0 {
                let root = create_root(&this);
                sys::dsa_pin(area);
                (anchor.handle, anchor.root) = (sys::dsa_get_handle(area), root);
            }
            sys::dsa_pin_mapping(area);
            (this, anchor.root)
        })
    }

    pub fn exists(name: &'static CStr) -> bool {
        with_anchor(name, |anchor| anchor.root != 0)
    }

    /// `None` at the size limit. Raises when the system has no room, holding locks that only a
    /// rollback releases.
    pub fn allocate(&self, size: usize) -> Option<Pointer> {
        // SAFETY: an attached area.
        let pointer = unsafe { sys::dsa_allocate_extended(self.area, size, sys::DSA_ALLOC_NO_OOM as i32) };
        (pointer != 0).then_some(pointer)
    }

    /// # Safety
    /// `pointer` came from [`Self::allocate`], no process can reach it any more, and this one holds no lightweight lock.
    pub unsafe fn free(&self, pointer: Pointer) {
        // SAFETY: the caller's promise.
        if let Err(error) = error::catch(|| unsafe { sys::dsa_free(self.area, pointer) }) {
            // A segment could not be mapped. The unwinding may free more, and must not wait for the area's locks.
            // SAFETY: the abort that is to follow begins with the same step.
            unsafe { sys::LWLockReleaseAll() };
            if !std::thread::panicking() {
                error.raise();
            }
        }
    }

    /// Raises if this process cannot map the segment, which can only happen on its first use.
    ///
    /// # Safety
    /// `pointer` lies in a live allocation.
    #[inline]
    pub unsafe fn address<T>(&self, pointer: Pointer) -> *mut T {
        // SAFETY: the caller's promise.
        error::catch(|| unsafe { ffi::dsa_get_address(self.area, pointer).cast() })
            .unwrap_or_else(|error| fail_to_map(error))
    }

    pub fn set_limit(&self, bytes: usize) {
        // SAFETY: an attached area.
        unsafe { sys::dsa_set_size_limit(self.area, bytes) }
    }

    /// Gives up the empty blocks that size classes keep in reserve. Raises as [`Self::allocate`] does.
    pub fn trim(&self) {
        // SAFETY: an attached area.
        unsafe { sys::dsa_trim(self.area) }
    }
}
