/* gradsqueeze for C++17: owning handles, containers and exceptions over gradsqueeze.h, which says
 * what each call does and which are collective. docs/cxx.md has the rules for unwinding. */
#ifndef GRADSQUEEZE_HPP
#define GRADSQUEEZE_HPP

#include <gradsqueeze.h>
#include <gradsqueeze/error.hpp>
#include <gradsqueeze/owner.hpp>
#include <gradsqueeze/tensors.hpp>

#include <istream>
#include <memory>
#include <numeric>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

namespace gsq {

/* A reduction under way. Declare it after its buffers, since its destructor waits. */
class [[nodiscard]] request {
public:
    request() = default;
    request(request &&other) noexcept
        : owner_(std::move(other.owner_)), handle_(std::exchange(other.handle_, nullptr))
    {
    }
    request &operator=(request &&other) noexcept
    {
        request old(std::move(other));
        std::swap(owner_, old.owner_);
        std::swap(handle_, old.handle_);
        return *this;
    }
    ~request()
    {
        if (!pending())
            return;
        if (scope_.unwinding())
            owner_->finish_or_terminate(handle_);
        else
            detail::warn(gsq_wait(&handle_));
    }

    void wait()
    {
        if (pending())
            check(gsq_wait(&handle_));
    }

    /* Whether it has finished. */
    bool test()
    {
        int done = 1;
        if (pending())
            check(gsq_test(&handle_, &done));
        return done != 0;
    }

private:
    friend class context;
    explicit request(std::shared_ptr<detail::owner> owner) noexcept : owner_(std::move(owner))
    {
    }

    /* Closing a context has finished and freed its requests. */
    bool pending() const noexcept
    {
        return handle_ && owner_->handle;
    }

    std::shared_ptr<detail::owner> owner_;
    gsq_request *handle_ = nullptr;
    detail::scope scope_;
};

/* Construction and destruction are collective, except that an exception leaves the context open for
 * MPI_Finalize to close: this rank may be the only one to throw, and must reach its handler. */
class context {
public:
    explicit context(MPI_Comm comm, text options = nullptr)
        : owner_(detail::owner::create(comm, options))
    {
    }
    context(context &&other) noexcept : owner_(std::move(other.owner_))
    {
    }
    context &operator=(context &&other) noexcept
    {
        context old(std::move(other));
        std::swap(owner_, old.owner_);
        return *this;
    }
    ~context()
    {
        if (owner_ && !scope_.unwinding())
            detail::warn(owner_->close());
    }

    /* Collective. As the destructor, but throws what that could only print. */
    void close()
    {
        if (owner_)
            check(owner_->close());
    }

    /* For the C interface. Null once closed or moved from, when every call throws. */
    gsq_context *get() const noexcept
    {
        return owner_ ? owner_->handle : nullptr;
    }

    /* ---- Reductions. A buffer is whatever std::data and std::size accept. ---- */

    /* Local. The cudaStream_t that later calls take device memory from; null is the default one. */
    void set_stream(void *stream)
    {
        check(gsq_set_stream(get(), stream));
    }

    template <class Buffer> void allreduce(text name, Buffer &values, gsq_op op)
    {
        check(gsq_allreduce(get(), name, MPI_IN_PLACE, std::data(values), std::size(values),
                            dtype_of_buffer<Buffer>, op));
    }

    template <class Send, class Recv>
    void allreduce(text name, const Send &send, Recv &recv, gsq_op op)
    {
        static_assert(dtype_of_buffer<const Send> == dtype_of_buffer<Recv>, "the types differ");
        if (auto problem = detail::shortage("recv", recv, std::size(send)); !problem.empty())
            refuse(problem);
        check(gsq_allreduce(get(), name, std::data(send), std::data(recv), std::size(send),
                            dtype_of_buffer<Recv>, op));
    }

    void allreduce(const tensors &model, gsq_op op)
    {
        check(gsq_allreduce_many(get(), model.data(), model.size(), op));
    }

    request iallreduce(const tensors &model, gsq_op op)
    {
        request started(owner_);
        check(gsq_iallreduce_many(get(), model.data(), model.size(), op, &started.handle_));
        return started;
    }

    /* Leaves rank r its counts[r] elements of the result in recv. */
    template <class Send, class Recv>
    void reduce_scatter(text name, const Send &send, Recv &recv, const std::vector<size_t> &counts,
                        gsq_op op)
    {
        ireduce_scatter(name, send, recv, counts, op).wait();
    }

    template <class Send, class Recv>
    request ireduce_scatter(text name, Send &send, Recv &recv, const std::vector<size_t> &counts,
                            gsq_op op)
    {
        static_assert(dtype_of_buffer<Send> == dtype_of_buffer<Recv>, "the types differ");
        std::string problem = shortage("send", send, "recv", recv, counts);
        request started(owner_);
        check(problem.empty()
                  ? gsq_ireduce_scatter(get(), name, std::data(send), std::data(recv),
                                        counts.data(), dtype_of_buffer<Recv>, op, &started.handle_)
                  : gsq_refuse(get(), problem.c_str(), &started.handle_));
        return started;
    }

    void reduce_scatter(const sharded_tensors &model, gsq_op op)
    {
        ireduce_scatter(model, op).wait();
    }

    request ireduce_scatter(const sharded_tensors &model, gsq_op op)
    {
        return start(model, gsq_ireduce_scatter_many, op);
    }

    /* Gives every rank the counts[r] elements of each rank r in recv. */
    template <class Send, class Recv>
    void allgather(text name, const Send &send, Recv &recv, const std::vector<size_t> &counts)
    {
        static_assert(dtype_of_buffer<const Send> == dtype_of_buffer<Recv>, "the types differ");
        if (auto problem = shortage("recv", recv, "send", send, counts); !problem.empty())
            refuse(problem);
        check(gsq_allgather(get(), name, std::data(send), std::data(recv), counts.data(),
                            dtype_of_buffer<Recv>));
    }

    void allgather(const sharded_tensors &model)
    {
        iallgather(model).wait();
    }

    request iallgather(const sharded_tensors &model)
    {
        return start(model, gsq_iallgather_many, size_t{0});
    }

    /* Takes the place of a collective call that this rank cannot make, and throws on every rank. */
    [[noreturn]] void refuse(text reason)
    {
        gsq_status status = gsq_refuse(get(), reason, nullptr);
        throw error(status, gsq_last_error());
    }

    /* ---- Between steps ---- */

    void end_step(bool skipped = false)
    {
        check(gsq_end_step(get(), skipped));
    }
    void set_options(text options)
    {
        check(gsq_set_options(get(), options));
    }
    void set_loss_scale(double scale)
    {
        check(gsq_set_loss_scale(get(), scale));
    }
    double loss_scale() const
    {
        double scale = 0;
        check(gsq_get_loss_scale(get(), &scale));
        return scale;
    }
    void forget(text name = nullptr)
    {
        check(gsq_forget(get(), name));
    }

    /* Local. How long a request's destructor may wait during unwinding; 60 at first. */
    void set_unwind_seconds(double seconds)
    {
        open().unwind_seconds = seconds;
    }

    /* ---- Names and rules ---- */

    void add_alias(text name, text alias)
    {
        check(gsq_add_alias(get(), name, alias));
    }
    void check_globs(const std::vector<std::string> &names = {})
    {
        std::vector<const char *> list;
        list.reserve(names.size());
        for (const std::string &name : names)
            list.push_back(name.c_str());
        check(gsq_check_globs(get(), list.data(), list.size()));
    }
    double momentum(text name) const
    {
        double momentum = 0;
        check(gsq_get_momentum(get(), name, &momentum));
        return momentum;
    }

    std::string allgather_codec(text name) const
    {
        const char *codec = "";
        check(gsq_get_allgather_codec(get(), name, &codec));
        return codec;
    }

    /* ---- Checkpoints. Only rank 0 uses the path or the stream. ---- */

    void set_step(uint64_t step)
    {
        check(gsq_set_step(get(), step));
    }
    uint64_t step() const
    {
        uint64_t step = 0;
        check(gsq_get_step(get(), &step));
        return step;
    }

    void save(text path)
    {
        check(gsq_save(get(), path));
    }
    void load(text path)
    {
        check(gsq_load(get(), path));
    }
    void save(std::ostream &out)
    {
        auto write = [](void *user, const void *data, size_t size) {
            auto &stream = *static_cast<std::ostream *>(user);
            auto bytes = static_cast<std::streamsize>(size);
            return detail::fails(
                [&] { return !stream.write(static_cast<const char *>(data), bytes).flush(); });
        };
        check(gsq_save_to(get(), write, &out));
    }
    void load(std::istream &in)
    {
        auto read = [](void *user, void *data, size_t size) {
            auto &stream = *static_cast<std::istream *>(user);
            auto bytes = static_cast<std::streamsize>(size);
            return detail::fails([&] { return !stream.read(static_cast<char *>(data), bytes); });
        };
        check(gsq_load_from(get(), read, &in));
    }

    /* ---- Statistics ---- */

    gsq_stats stats() const
    {
        auto stats = detail::sized<gsq_stats>();
        check(gsq_get_stats(get(), &stats));
        return stats;
    }
    gsq_tensor_stats stats(text name) const
    {
        auto stats = detail::sized<gsq_tensor_stats>();
        check(gsq_get_tensor_stats(get(), name, &stats));
        return stats;
    }
    std::vector<std::string> names() const
    {
        std::vector<std::string> names;
        while (const char *name = gsq_tensor_name(open().handle, names.size()))
            names.emplace_back(name);
        return names;
    }
    void print_summary(FILE *out = stdout) const
    {
        check(gsq_print_summary(get(), out));
    }
    void print_stats_json(FILE *out = stdout) const
    {
        check(gsq_print_stats_json(get(), out));
    }

private:
    detail::owner &open() const
    {
        if (!get())
            throw error(GSQ_ERR_ARGUMENT, "the context is closed");
        return *owner_;
    }

    /* What is too short for these counts, or nothing. */
    template <class Whole, class Shard>
    std::string shortage(const char *whole_is, const Whole &whole, const char *shard_is,
                         const Shard &shard, const std::vector<size_t> &counts) const
    {
        const detail::owner &own = open();
        std::string problem = detail::shortage("counts", counts, own.ranks);
        if (problem.empty()) {
            size_t total = std::accumulate(counts.data(), counts.data() + own.ranks, size_t{0});
            problem = detail::shortage(whole_is, whole, total);
        }
        return problem.empty() ? detail::shortage(shard_is, shard, counts[own.rank]) : problem;
    }

    template <class Call, class Argument>
    request start(const sharded_tensors &model, Call call, Argument argument)
    {
        std::string problem = model.problem(open().rank, open().ranks);
        request started(owner_);
        check(problem.empty() ? call(get(), model.whole().data(), model.shards(),
                                     model.whole().size(), argument, &started.handle_)
                              : gsq_refuse(get(), problem.c_str(), &started.handle_));
        return started;
    }

    std::shared_ptr<detail::owner> owner_;
    detail::scope scope_;
};

} // namespace gsq

#endif
