! With LIBRARY, an imitation of the mpi_f08 binding in Open MPI's development branch: it takes array
! descriptors, refuses arrays with gaps and calls PMPI. Without, a program that uses it.
#ifdef LIBRARY
subroutine PMPI_Allreduce_f08ts(send, recv, count, datatype, op, comm, error)
    use iso_c_binding
    implicit none
    include 'mpif.h'
    type(*), dimension(..), target :: send, recv
    integer :: count, datatype, op, comm, error
    real, pointer :: from, to
    error = MPI_ERR_ARG
    if (.not. (is_contiguous(send) .and. is_contiguous(recv))) return
    call c_f_pointer(c_loc(send), from)
    call c_f_pointer(c_loc(recv), to)
    call PMPI_Allreduce(from, to, count, datatype, op, comm, error)
end subroutine

! The program makes no such call that the drop-in should pass on.
subroutine PMPI_Iallreduce_f08ts()
    error stop 'MPI_Iallreduce was passed on'
end subroutine

subroutine MPI_Allreduce_f08ts()
    error stop 'the drop-in lacks MPI_Allreduce_f08ts'
end subroutine

subroutine MPI_Iallreduce_f08ts()
    error stop 'the drop-in lacks MPI_Iallreduce_f08ts'
end subroutine
#else
program descriptors
    implicit none
    include 'mpif.h'
    interface
        subroutine MPI_Allreduce_f08ts(send, recv, count, datatype, op, comm, error)
            type(*), dimension(..) :: send, recv
            integer :: count, datatype, op, comm, error
        end subroutine
        subroutine MPI_Iallreduce_f08ts(send, recv, count, datatype, op, comm, request, error)
            type(*), dimension(..), asynchronous :: send, recv
            integer :: count, datatype, op, comm, request, error
        end subroutine
    end interface
    integer, parameter :: n = 5000
    real, asynchronous :: x(n), y(2 * n)
    real :: exact(n)
    integer :: rank, request, error, i

    call MPI_Init(error)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    x = [(mod(i * (37 + 94 * rank), 1001) - 500, i = 1, n)]
    call PMPI_Allreduce(x, exact, n, MPI_REAL, MPI_SUM, MPI_COMM_WORLD, error)

    call MPI_Allreduce_f08ts(x, y(1::2), n, MPI_REAL, MPI_SUM, MPI_COMM_WORLD, error)
    if (error /= MPI_ERR_ARG) error stop 'an array with gaps was taken'
    call MPI_Allreduce_f08ts(x, y(n + 1:), n, MPI_REAL, MPI_SUM, MPI_COMM_WORLD, error)
    if (norm2(y(n + 1:) - exact) > 0.03 * norm2(exact)) error stop 'a wrong sum'
    call MPI_Iallreduce_f08ts(MPI_IN_PLACE, x, n, MPI_REAL, MPI_SUM, MPI_COMM_WORLD, request, error)
    call MPI_Wait(request, MPI_STATUS_IGNORE, error)
    if (norm2(x - exact) > 0.03 * norm2(exact)) error stop 'a wrong sum in place'
    call MPI_Finalize(error)
end program
#endif
