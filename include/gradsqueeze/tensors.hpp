/* Describing containers to the library. Part of gradsqueeze.hpp, but needs no MPI. */
#ifndef GRADSQUEEZE_TENSORS_HPP
#define GRADSQUEEZE_TENSORS_HPP

#include <gradsqueeze/error.hpp>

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

} // namespace gsq

#endif
