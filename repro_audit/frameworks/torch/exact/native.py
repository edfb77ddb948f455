"""The ops that take or make floats and still run natively, because they only move, select or compare values."""

_MOVES = """
    clone contiguous cat stack _stack _chunk_cat repeat flip roll rot90 block_diag constant_pad_nd tril triu diag_embed
    reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d
    index _unsafe_index index_select gather take masked_select masked_scatter masked_fill index_fill where embedding
    select_scatter slice_scatter diagonal_scatter as_strided_scatter im2col
    pixel_shuffle pixel_unshuffle channel_shuffle native_channel_shuffle
    select_backward slice_backward diagonal_backward masked_scatter_backward
    hardtanh_backward hardshrink hardshrink_backward softshrink_backward
    unsafe_split unsafe_split_with_sizes _reshape_copy lift lift_fresh lift_fresh_copy alias_copy detach_copy view_copy
    narrow_copy slice_copy select_copy permute_copy transpose_copy t_copy expand_copy squeeze_copy unsqueeze_copy
    split_copy split_with_sizes_copy unbind_copy unfold_copy diagonal_copy as_strided_copy
    _pack_padded_sequence complex _conj_physical conj_physical
    max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d max_unpool2d max_unpool3d
"""
_STORAGE = """
    empty empty_like empty_strided empty_permuted new_empty new_empty_strided zeros zeros_like new_zeros ones ones_like
    new_ones full full_like new_full scalar_tensor eye fill zero resize resize_as set _efficientzerotensor
    _new_zeros_with_same_feature_meta _cudnn_rnn_flatten_weight _pin_memory is_pinned record_stream
"""
_COMPARISONS = """
    eq ne lt le gt ge equal isnan isinf isposinf isneginf isin signbit logical_and logical_or logical_xor logical_not
    any all argmax argmin nonzero nonzero_static count_nonzero searchsorted bucketize
    _local_scalar_dense is_same_size is_set_to _has_same_storage_numel _assert_async _assert_tensor_metadata
    _linalg_check_errors _is_all_true _is_any_true sym_size sym_stride sym_numel sym_storage_offset
    _nested_tensor_from_mask_left_aligned
"""
_COMMUNICATION = """
    c10d.broadcast c10d.allgather c10d._allgather_base c10d.allgather_coalesced c10d.allgather_into_tensor_coalesced
    c10d.gather c10d.scatter c10d.alltoall c10d.alltoall_base c10d.send c10d.recv c10d.recv_any_source c10d.barrier
    c10d.monitored_barrier _c10d_functional.wait_tensor _c10d_functional.all_gather_into_tensor
    _c10d_functional.broadcast _c10d_functional.all_to_all_single _c10d_functional._wrap_tensor_autograd
    fsdp.copy fsdp.all_gather_copy_in fsdp.split_with_sizes_copy fsdp.chunk_cat
"""
_SPARSE = """
    _sparse_coo_tensor_with_dims _sparse_coo_tensor_with_dims_and_tensors sparse_compressed_tensor
    _sparse_compressed_tensor_with_dims _nnz sparse_dim dense_dim is_coalesced _coalesced
"""
UNCHANGED = frozenset((_MOVES + _STORAGE + _COMPARISONS + _COMMUNICATION + _SPARSE).split())

# These have one right answer, apart from the bits of a NaN.
EXACT_BUT_FOR_NAN = frozenset("neg abs floor ceil trunc copysign nextafter nan_to_num".split())  # noqa: SIM905
# These may also return either of two zeros that tie. Here a zero that they return is +0.
EXACT_BUT_FOR_ZERO = frozenset(
    """relu hardtanh clamp clamp_min clamp_max maximum minimum fmax fmin max min amax amin aminmax cummax cummin
    sign sgn heaviside""".split()  # noqa: SIM905
)
