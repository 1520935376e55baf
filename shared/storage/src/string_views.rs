//! Arrow's views of text and binary values, which share the buffers that they were taken from.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, GenericByteViewArray, ListArray};
use arrow::datatypes::{ByteViewType, DataType};

/// A dictionary of this size is cheaper to share than to copy from.
const SHARED_BYTES: usize = 64 << 10;
/// Each array that is taken from another lists all of that one's buffers, so a chain of joins would multiply them.
const MOST_BUFFERS: usize = 16;

/// The same values, copied if they keep much more memory alive than they need. Operators are charged for all of it.
pub fn compacted(array: ArrayRef) -> ArrayRef {
    fn is_sparse<T: ByteViewType>(views: &GenericByteViewArray<T>) -> bool {
        if views.data_buffers().len() > MOST_BUFFERS {
            return true;
        }
        let held: usize = views.data_buffers().iter().map(|buffer| buffer.capacity()).sum();
        held > SHARED_BYTES && held > 2 * views.total_buffer_bytes_used()
    }
    let is_sparse =
        array.as_string_view_opt().is_some_and(is_sparse) || array.as_binary_view_opt().is_some_and(is_sparse);
    if is_sparse { unshared(array) } else { array }
}

/// The same values, holding no more memory than they need.
pub fn unshared(array: ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        DataType::List(_) => {
            let (field, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
            Arc::new(ListArray::new(field, offsets, unshared(values), nulls))
        }
        _ => array,
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Array, StringViewArray};
    use arrow::compute::concat;

    use super::*;

    #[test]
    fn a_small_buffer_is_shared_unless_it_is_listed_again_and_again() {
        let one = StringViewArray::from(vec!["too long to be held in its view"]).gc();
        let buffers = |copies| {
            let array = compacted(concat(&vec![&one as &dyn Array; copies]).unwrap());
            assert_eq!(array.as_string_view().value(copies - 1), one.value(0));
            array.as_string_view().data_buffers().len()
        };
        assert_eq!([buffers(2), buffers(100)], [2, 1]);
    }
}
