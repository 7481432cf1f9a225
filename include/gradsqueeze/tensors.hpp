/* Describing containers to the library. Part of gradsqueeze.hpp, but needs no MPI. */
#ifndef GRADSQUEEZE_TENSORS_HPP
#define GRADSQUEEZE_TENSORS_HPP

#include <gradsqueeze/error.hpp>

#include <algorithm>
#include <forward_list>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace gsq {

/* An argument that is a C string, nullptr, or anything with c_str(), such as a std::string or a
 * std::filesystem::path. It copies nothing. */
class text {
public:
    text(const char *chars) noexcept : chars_(chars)
    {
    }
    text(const std::string &string) noexcept : chars_(string.c_str())
    {
    }
    template <class String, class = std::enable_if_t<std::is_convertible_v<
                                decltype(std::declval<const String &>().c_str()), const char *>>>
    text(const String &string) : chars_(string.c_str())
    {
    }
    text(std::nullptr_t) noexcept
    {
    }
    operator const char *() const noexcept
    {
        return chars_;
    }

private:
    const char *chars_ = nullptr;
};

/* A pointer and a count as a buffer, for memory that no container holds, such as cudaMalloc's. It
 * owns nothing, and never reads the elements. */
template <class Element> class span {
public:
    span(Element *data, size_t size) noexcept : data_(data), size_(size)
    {
    }
    Element *data() const noexcept
    {
        return data_;
    }
    size_t size() const noexcept
    {
        return size_;
    }

private:
    Element *data_;
    size_t size_;
};

/* Specialise this for your 16-bit types:
 *
 *     template <> struct gsq::dtype_of<half> : gsq::dtype<GSQ_F16> {};
 */
template <class Element> struct dtype_of {
    static_assert(!std::is_same_v<Element, Element>,
                  "gradsqueeze takes float, double, and types with a gsq::dtype_of");
};
template <gsq_dtype Value> using dtype = std::integral_constant<gsq_dtype, Value>;
template <> struct dtype_of<float> : dtype<GSQ_F32> {
};
template <> struct dtype_of<double> : dtype<GSQ_F64> {
};

template <class Buffer>
inline constexpr gsq_dtype dtype_of_buffer = dtype_of<
    std::remove_cv_t<std::remove_pointer_t<decltype(std::data(std::declval<Buffer &>()))>>>::value;

/* The tensors of one call, listed once and reduced in every step. The list owns their names but not
 * their data, which must not move. A null name means an exact sum. */
class tensors {
public:
    tensors() = default;
    tensors(tensors &&) = default;
    tensors &operator=(tensors &&) = default;

    /* Memory of any origin. An empty shape means one element. */
    tensors &add(text name, void *data, gsq_dtype type, const std::vector<size_t> &shape)
    {
        if (shape.size() > GSQ_MAX_DIMS)
            refuse(name, "has more than " + std::to_string(GSQ_MAX_DIMS) + " dimensions");
        gsq_tensor tensor{};
        tensor.name = name ? names_.emplace_front(name).c_str() : nullptr;
        tensor.data = data;
        tensor.dtype = type;
        for (size_t extent : shape)
            tensor.shape[tensor.ndim++] = extent;
        list_.push_back(tensor);
        return *this;
    }

    template <class Buffer>
    tensors &add(text name, Buffer &values, const std::vector<size_t> &shape)
    {
        size_t count = 1; /* the library refuses a shape that overflows this */
        for (size_t extent : shape)
            count *= extent;
        if (count != static_cast<size_t>(std::size(values)))
            refuse(name, "has " + std::to_string(std::size(values)) +
                             " elements, but a shape for " + std::to_string(count));
        return add(name, std::data(values), dtype_of_buffer<Buffer>, shape);
    }

    /* A buffer as a vector, or a single number. */
    template <class Values> tensors &add(text name, Values &values)
    {
        if constexpr (std::is_arithmetic_v<Values>)
            return add(name, &values, dtype_of<std::remove_cv_t<Values>>::value, {});
        else
            return add(name, values, {static_cast<size_t>(std::size(values))});
    }

    const gsq_tensor *data() const noexcept
    {
        return list_.data();
    }
    size_t size() const noexcept
    {
        return list_.size();
    }

private:
    [[noreturn]] static void refuse(const char *name, const std::string &problem)
    {
        throw error(GSQ_ERR_ARGUMENT,
                    (name ? "tensor '" + std::string(name) + "' " : "a tensor ") + problem);
    }

    std::forward_list<std::string> names_; /* whose strings never move */
    std::vector<gsq_tensor> list_;
};

/* The same for a reduce-scatter or an all-gather: whole tensors, each with this rank's shard. */
class sharded_tensors {
public:
    /* `rows` has each rank's number, or is empty for the default of gsq_shard. */
    template <class Whole, class Shard>
    sharded_tensors &add(text name, Whole &whole, const std::vector<size_t> &shape, Shard &shard,
                         std::vector<size_t> rows = {})
    {
        static_assert(dtype_of_buffer<Whole> == dtype_of_buffer<Shard>, "the types differ");
        shards_.reserve(shards_.size() + 1); /* so that all keep one length if anything throws */
        sizes_.reserve(sizes_.size() + 1);
        const std::vector<size_t> &kept = rows_.emplace_front(std::move(rows));
        whole_.add(name, whole, shape);
        shards_.push_back({std::data(shard), kept.empty() ? nullptr : kept.data()});
        sizes_.emplace_back(std::size(shard), kept.size());
        return *this;
    }

    const tensors &whole() const noexcept
    {
        return whole_;
    }
    const gsq_shard *shards() const noexcept
    {
        return shards_.data();
    }

    /* Why a rank cannot use the list, or nothing. */
    std::string problem(size_t rank, size_t ranks) const
    {
        for (size_t i = 0; i < shards_.size(); i++) {
            auto [elements, listed] = sizes_[i];
            std::string which = " of tensor " + std::to_string(i);
            if (listed && listed != ranks)
                return "the rows" + which + " list " + std::to_string(listed) + " ranks, not " +
                       std::to_string(ranks);
            if (size_t needed = shard_size(i, rank, ranks); elements < needed)
                return "the shard" + which + " has " + std::to_string(elements) +
                       " elements, but needs " + std::to_string(needed);
        }
        return {};
    }

private:
    size_t shard_size(size_t index, size_t rank, size_t ranks) const
    {
        const gsq_tensor &tensor = whole_.data()[index];
        size_t all = tensor.ndim ? tensor.shape[0] : 1, most = (all + ranks - 1) / ranks;
        size_t size = shards_[index].rows ? shards_[index].rows[rank]
                                          : std::min(most, all - std::min(all, most * rank));
        for (int d = 1; d < tensor.ndim; d++)
            size *= tensor.shape[d];
        return size;
    }

    tensors whole_;
    std::vector<gsq_shard> shards_;
    std::vector<std::pair<size_t, size_t>> sizes_; /* of each shard's buffer and its rows */
    std::forward_list<std::vector<size_t>> rows_;
};

} // namespace gsq

#endif
