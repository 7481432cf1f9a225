! A Fortran program that knows nothing of gradsqueeze. BINDING is 1 for mpif.h, 2 for the mpi module
! and 3 for mpi_f08. It stops with an error unless its gradients, and only they, come back compressed.
program sums
#if BINDING == 2
    use mpi
#elif BINDING == 3
    use mpi_f08
#endif
    implicit none
#if BINDING == 1
    include 'mpif.h'
#endif
#if BINDING == 3
    type(MPI_Request) :: request
#else
    integer :: request
#endif
    integer, parameter :: n = 5000
    real, asynchronous :: x(n), y(n)
    real :: exact(n)
    double precision :: wide(n)
    integer :: rank, ranks, provided, error, i

#if BINDING == 1
    call MPI_Init(error)
#else
    call MPI_Init_thread(MPI_THREAD_MULTIPLE, provided, error)
#endif
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
    exact = 0
    do i = 0, ranks - 1
        exact = exact + gradient(i)
    end do

    x = gradient(rank)
    call MPI_Allreduce(x, y, n, MPI_REAL, MPI_SUM, MPI_COMM_WORLD, error)
    call expect_compressed(y)
    wide = x
    call MPI_Allreduce(MPI_IN_PLACE, wide, n, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
    call expect_compressed(real(wide))
    call MPI_Iallreduce(MPI_IN_PLACE, x, n, MPI_REAL, MPI_SUM, MPI_COMM_WORLD, request, error)
    call MPI_Wait(request, MPI_STATUS_IGNORE, error)
    call expect_compressed(x)

    x = gradient(0)
    call MPI_Allreduce(MPI_IN_PLACE, x, n, MPI_REAL, MPI_SUM, MPI_COMM_WORLD, error)
    if (any(x /= ranks * gradient(0))) error stop 'weights were changed'
#if BINDING == 3
    call MPI_Allreduce(MPI_IN_PLACE, rank, 1, MPI_INTEGER, MPI_MAX, MPI_COMM_WORLD)
    call MPI_Finalize()
#else
    call MPI_Allreduce(MPI_IN_PLACE, rank, 1, MPI_INTEGER, MPI_MAX, MPI_COMM_WORLD, error)
    call MPI_Finalize(error)
#endif
    if (rank /= ranks - 1) error stop 'an integer was changed'

contains

    function gradient(owner)
        integer, intent(in) :: owner
        real :: gradient(n)
        integer :: k
        gradient = [(mod(k * (37 + 94 * owner), 1001) - 500, k = 1, n)]
    end function

    subroutine expect_compressed(values)
        real, intent(in) :: values(n)
        real :: distance
        distance = norm2(values - exact) / norm2(exact)
        if (error /= MPI_SUCCESS .or. distance < 1e-4 .or. distance > 0.03) error stop 'a wrong sum'
    end subroutine
end program
